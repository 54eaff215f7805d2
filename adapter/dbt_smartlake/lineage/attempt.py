"""One attempt at a load, as a run of OpenLineage: it starts, and then completes or fails."""

from __future__ import annotations

import uuid
from collections.abc import Mapping, Sequence
from datetime import datetime, timezone
from typing import Any

from dbt_smartlake.audit.record import FAILED, NO_DATA, AuditRecord
from dbt_smartlake.config.job_variables import ci_schema
from dbt_smartlake.errors import SmartlakeError, SparkError
from dbt_smartlake.lineage import datasets
from dbt_smartlake.lineage.event import Event
from dbt_smartlake.lineage.sender import sender_for
from dbt_smartlake.sources.input import Input
from dbt_smartlake.spark.lake import Lake
from dbt_smartlake.sql.quoting import TableName


class Attempt:
    """Does nothing where OpenLineage is not configured, under --empty and --sample, and in a CI run."""

    def __init__(
        self, lake: Lake, record: AuditRecord, table: TableName, inputs: Sequence[Input], config: Mapping[str, Any]
    ) -> None:
        """`table` gets the rows. For a stream with a sink, it is not the model's relation."""
        self._lake, self._record, self._table, self._inputs, self._config = lake, record, table, inputs, config
        is_trial = record.run.empty_or_sample or ci_schema()
        self._sender = None if is_trial else sender_for(lake.profile.project_root)
        # A stream's batch is reported again if its process was killed, and must then be the same run.
        self._id = uuid.uuid5(uuid.NAMESPACE_OID, record.metadata.load_id) if record.metadata else uuid.uuid4()
        self._has_started = False

    def start(self) -> None:
        self._has_started = True
        self._send("START", self._record.started)

    def end(self, error: BaseException | None = None) -> None:
        """If its start was not announced, that is made up for, unless there was nothing to load."""
        record = self._record
        if not self._has_started:
            if record.state == NO_DATA:
                return
            self.start()
        failed = record.state == FAILED
        self._send(
            "COMPLETE" if not failed else "ABORT" if isinstance(error, KeyboardInterrupt) else "FAIL",
            record.ended or datetime.now(timezone.utc),
            # A refused load has counted rows that it never wrote.
            metrics={} if failed and not record.metadata else dict(record.metrics),
            outcome=record.state,
            version=record.version,
            stored_in=datasets.of_location(record.location) if record.location else None,
            error=error and _kind(error),
        )

    def _send(self, kind: str, time: datetime, **ending: Any) -> None:
        if self._sender is None:
            return
        profile, record, config = self._lake.profile, self._record, self._config
        tables = dict.fromkeys(datasets.of_table(profile, each) for each in (self._table, record.relation))
        event = Event(
            kind,
            time,
            str(self._id),
            job=record.relation.key,
            action=record.action,
            run=record.run,
            inputs=[*datasets.of_inputs(profile, self._inputs), *datasets.of_folder(profile, config, "from")],
            outputs=[*tables, *datasets.of_folder(profile, config, "to")],
            **ending,
        )
        self._sender.send(event, self._lake.log)


def _kind(error: BaseException) -> str:
    """Never its message, which may quote rows, SQL or a URL. dbt's errors are raised in place of ours."""
    ours: BaseException | None = error
    while ours and not isinstance(ours, SmartlakeError):
        ours = ours.__context__
    return (isinstance(ours, SparkError) and ours.condition) or type(ours or error).__name__

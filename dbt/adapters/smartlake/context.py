"""What the adapter's methods share: the lake, the project's nodes, the run and the loads log.

Throughout the plugin, what needs pyspark is imported where it is used, so that `dbt parse` and `dbt ls` stay quick.
"""

from __future__ import annotations

import functools
import re
import threading
from collections.abc import Callable
from dataclasses import replace
from multiprocessing.context import SpawnContext
from typing import TYPE_CHECKING, Any, TypeVar, cast

from dbt.adapters.base.meta import available
from dbt.adapters.base.relation import BaseRelation
from dbt.adapters.smartlake.connections import SmartlakeConnectionManager, logger
from dbt.adapters.spark.impl import SparkAdapter
from dbt_common.events.base_types import EventLevel
from dbt_common.events.functions import fire_event
from dbt_common.events.types import Note
from dbt_common.exceptions import DbtBaseException, env_secrets, scrub_secrets

from dbt_smartlake.project.manifest import Nodes
from dbt_smartlake.project.runs import current_run, retried_state, with_named_inputs
from dbt_smartlake.spark.lake import Lake
from dbt_smartlake.sql.tokens import words

if TYPE_CHECKING:
    from dbt_smartlake.audit.buffer import AuditBuffer
    from dbt_smartlake.audit.record import AuditRecord
    from dbt_smartlake.config.run import Run
    from dbt_smartlake.sources.binder import Binder, Inputs

F = TypeVar("F", bound=Callable[..., Any])


def for_macros(method: F) -> F:
    """Macros may call the method. It does not run while dbt parses, and its errors become dbt's."""

    @functools.wraps(method)
    def handled(self: ContextMixin, *arguments: Any) -> Any:
        subject = "\n".join(str(each) for each in arguments if isinstance(each, str | BaseRelation))
        with self.connections.exception_handler(subject):
            return method(self, *arguments)

    return cast(F, available.parse(lambda *arguments: "")(handled))


def warn(text: str) -> None:
    try:
        logger.warning("{}", text)
    except DbtBaseException:  # --warn-error would make it cost the run its results.
        logger.info("{}", text)


class ContextMixin(SparkAdapter):
    connections: SmartlakeConnectionManager  # type: ignore[assignment]

    def __init__(self, config: Any, mp_context: SpawnContext) -> None:
        super().__init__(config, mp_context)
        self.connections.bind = self._bind_sources
        self._retried = retried_state()
        self._run: Run | None = None
        self._known: Nodes | None = None
        self._kept: AuditBuffer | None = None
        #: Tables whose model has asked, with allow_full_refresh and --full-refresh, to replace them.
        self._given_up: set[str] = set()
        self._first_use = threading.Lock()
        #: While a model's tests are compiled before its commit, its `bind` puts a view in the place of its table.
        self._stand_in = threading.local()

    @for_macros
    def smartlake_inline_sources(self, sql: str) -> str:
        """For a view, which outlives the temporary views that sources are otherwise bound to."""
        from dbt_smartlake.sources.binder import inline_sources

        return inline_sources(with_named_inputs(sql), self._lake(), self._nodes().external_source)

    def cleanup_connections(self) -> None:
        """dbt's last call, also after a failure or Ctrl-C."""
        audit_buffer, self._kept = self._kept, None
        try:
            if audit_buffer is not None and audit_buffer.waiting:
                self._flush(audit_buffer)
        finally:
            super().cleanup_connections()

    def _flush(self, audit_buffer: AuditBuffer) -> None:
        from dbt_smartlake.audit.buffer import not_written
        from dbt_smartlake.engine import lifecycle

        profile = self.connections.profile
        try:
            if profile.remote or lifecycle.status(profile):
                self.connections.clear_transaction()  # Lends sessions again after a cancel.
                warnings = audit_buffer.flush(self._lake())
            else:
                warnings = [not_written("the engine has stopped, and is not started again for this.")]
        except Exception as error:
            warnings = [not_written(error)]
        for warning in warnings:
            warn(warning)

    def _record(self, record: AuditRecord) -> None:
        self._audit_buffer().record(replace(record, message=scrub_secrets(record.message, env_secrets())))

    def _audit_buffer(self) -> AuditBuffer:
        from dbt_smartlake.audit.buffer import AuditBuffer

        with self._first_use:
            self._kept = self._kept or AuditBuffer()
            return self._kept

    def _bind_sources(self, sql: str) -> str:
        sql = getattr(self._stand_in, "bind", str)(sql)
        if not hasattr(self.get_macro_resolver(), "sources") or not self._nodes().external_sources:
            return with_named_inputs(sql)
        if re.match(r"(create (or replace )?|alter )view\b", " ".join(words(sql)[:4])):
            return self.smartlake_inline_sources(sql)
        return self._binder(self._nodes().external_source).bind(with_named_inputs(sql))

    def _binder(self, inputs: Inputs) -> Binder:
        from dbt_smartlake.sources.binder import Binder

        return Binder(self.connections.session(), self.connections.profile, inputs)

    def _lake(self) -> Lake:
        session, profile = self.connections.session(), self.connections.profile
        return Lake(session, profile, lambda line: fire_event(Note(msg=line), level=EventLevel.INFO), self._record)

    def _nodes(self) -> Nodes:
        manifest: Any = self.get_macro_resolver()
        if self._known is None or self._known.manifest is not manifest:
            self._known = Nodes(manifest, self.config)
        return self._known

    def _current_run(self) -> Run:
        with self._first_use:
            self._run = self._run or current_run(self.config, self._retried, self._nodes().own_schemas)
            return self._run

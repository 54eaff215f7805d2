"""An event in the classes of OpenLineage's client. Only the sender's thread imports this."""

from __future__ import annotations

import os
import re
from importlib.metadata import version
from typing import Any

import attr
from openlineage.client import event_v2, facet_v2

from dbt_smartlake.audit.record import NO_DATA
from dbt_smartlake.lineage.event import Event

_PRODUCER = f"urn:dbt-smartlake:{version('dbt-smartlake')}"
_PARENT = re.compile(r"(.+)/([^/]+)/([0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})", re.IGNORECASE)
_STATISTICS = {"rowCount": "records_written", "size": "bytes_written", "fileCount": "files_written"}


@attr.define
class SmartlakeRunFacet(facet_v2.RunFacet):
    action: str
    runId: str
    attempt: int
    target: str
    referenceTimestamp: str
    outcome: str | None
    metrics: dict[str, float]


def run_event(event: Event) -> event_v2.RunEvent:
    job_type = facet_v2.job_type_job.JobTypeJobFacet(
        processingType="BATCH", integration="SMARTLAKE", jobType="MODEL", producer=_PRODUCER
    )
    return event_v2.RunEvent(
        eventType=event_v2.RunState[event.kind],
        eventTime=event.time.isoformat(),
        producer=_PRODUCER,
        run=event_v2.Run(event.id, _run_facets(event)),
        job=event_v2.Job(os.environ.get("OPENLINEAGE_NAMESPACE") or "smartlake", event.job, {"jobType": job_type}),
        inputs=[event_v2.InputDataset(*each) for each in event.inputs],
        outputs=[_written(event), *(event_v2.OutputDataset(*each) for each in event.outputs[1:])],
    )


def _run_facets(event: Event) -> dict[str, Any]:
    run, time = event.run, event.run.reference_timestamp.isoformat()
    facets: dict[str, Any] = {
        "smartlake": SmartlakeRunFacet(
            event.action,
            run.run_id,
            run.attempt,
            run.target,
            time,
            event.outcome,
            dict(event.metrics),
            producer=_PRODUCER,
        )
    }
    if event.error:
        message = f"{event.error}. The run's own log has the message."
        facets["errorMessage"] = facet_v2.error_message_run.ErrorMessageRunFacet(message, "python", producer=_PRODUCER)
    if found := _PARENT.fullmatch(os.environ.get("OPENLINEAGE_PARENT_ID", "")):
        parent = facet_v2.parent_run
        facets["parent"] = parent.ParentRunFacet(
            parent.Run(found[3]), parent.Job(found[1], found[2]), producer=_PRODUCER
        )
    return facets


def _written(event: Event) -> event_v2.OutputDataset:
    facets: dict[str, Any] = {}
    if event.stored_in:
        links = facet_v2.symlinks_dataset
        facets["symlinks"] = links.SymlinksDatasetFacet(
            [links.Identifier(*event.stored_in, "LOCATION")], producer=_PRODUCER
        )
    if event.version is not None:
        facets["version"] = facet_v2.dataset_version_dataset.DatasetVersionDatasetFacet(
            str(event.version), producer=_PRODUCER
        )
    metrics = {"records_written": 0} if event.outcome == NO_DATA else event.metrics
    counts = {name: int(metrics[metric]) for name, metric in _STATISTICS.items() if metric in metrics}
    statistics = facet_v2.output_statistics_output_dataset.OutputStatisticsOutputDatasetFacet(
        **counts, producer=_PRODUCER
    )
    return event_v2.OutputDataset(*event.outputs[0], {"outputStatistics": statistics} if counts else {}, facets=facets)

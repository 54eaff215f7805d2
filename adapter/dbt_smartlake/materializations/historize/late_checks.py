"""Whether a history's past is known well enough to take the extracts of a load."""

from __future__ import annotations

from datetime import datetime, timedelta

from dbt_smartlake.config.materializations.historize import HistorizeConfig
from dbt_smartlake.delta.schema.scd2_columns import Scd2Columns
from dbt_smartlake.errors import ValidationFailed
from dbt_smartlake.materializations.historize.restatement import archive_of
from dbt_smartlake.pipeline.strategy import LoadContext
from dbt_smartlake.sql.quoting import literal, quote
from dbt_smartlake.state.extract_times import ExtractTimes

_REWIND = "Take the history back to before it with `smartlake rewind`, and load it and all later extracts in order."


def check_late(
    load: LoadContext, config: HistorizeConfig, shape: Scd2Columns, known: ExtractTimes, *, are_whole: bool
) -> None:
    coverage, times = load.coverage, list(load.coverage.extracts or [load.time])
    late = f"The extract of {times[0].isoformat()} is not after the newest load"
    if coverage.is_partial or coverage.partitions or coverage.touched:
        raise ValidationFailed(f"{late}, and this load reads only a part of it.", "Load it whole, under process_all.")
    if not known.knows_next(times[0]):
        raise ValidationFailed(
            f"{late}. The times of the loads after it are not all known, so it is not known until when it holds.",
            _REWIND,
        )
    if replayed := sorted(set(known.to_load(times, are_whole=are_whole)) - set(times)):
        raise ValidationFailed(
            f"{late}. The load of {replayed[0].isoformat()} builds on it, since it did not close every missing key.",
            f"Put all extracts in one place and load them with dated_extracts, which replays them. Or: {_REWIND}",
        )
    spans = known.spans(times)
    if stray := _stray_change(load, shape, known, spans):
        raise ValidationFailed(
            f"{late}, and the history changes at {stray.isoformat()}, when none of its loads was dated. Someone else "
            "has written to it, so it is not known until when the extract holds.",
            _REWIND,
        )
    if archive := archive_of(load, config):
        before = f"({shape.start('h')} > {literal(spans[times[-1]])}) IS NOT TRUE"
        query = f"SELECT 1 FROM {archive.name.sql} h WHERE {shape.end('h')} >= {literal(times[0])} AND {before} LIMIT 1"
        if load.session.rows(query):
            raise ValidationFailed(
                f"{late}, and falls among versions that are archived in {archive.name}.",
                "To load it, move the versions of that time from the archive back into the table.",
            )


def _stray_change(
    load: LoadContext, shape: Scd2Columns, known: ExtractTimes, spans: dict[datetime, datetime | None]
) -> datetime | None:
    """The first time within the spans at which a version starts or ends, and that is no extract's."""
    first, last = min(spans), spans[max(spans)]
    edges = f"SELECT explode(array({shape.start('h')}, {shape.until('h')})) AS time FROM {load.name.sql} h"
    # So that Delta can skip the files that have only older versions. A closing gap is far below a second.
    earliest_end = literal(first - timedelta(seconds=1))
    edges += f" WHERE {shape.start('h')} > {literal(first)} OR h.{quote(shape.valid_to)} > {earliest_end}"
    query = (
        f"SELECT DISTINCT time FROM ({edges}) WHERE time > {literal(first)} AND (time >= {literal(last)}) IS NOT TRUE"
    )
    strays = (row["time"] for row in load.session.rows(query) if row["time"] not in known.whole)
    inside = (t for t in strays if any(since < t and (until is None or t < until) for since, until in spans.items()))
    return min(inside, default=None)

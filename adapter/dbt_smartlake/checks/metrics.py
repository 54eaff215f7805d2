"""`metrics_fail_condition`."""

from __future__ import annotations

from collections.abc import Mapping

from dbt_smartlake.engine.session import Session


def check_metrics(session: Session, model: str, condition: str | None, metrics: Mapping[str, float]) -> None:
    """Before the commit, on the metrics that are known by then."""

"""Running dbt in this process."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from dbt_smartlake.errors import SmartlakeError


def invoke(
    project_dir: Path, arguments: Sequence[str], log: Callable[[str], None], env: Mapping[str, str] | None = None
) -> Any:
    """Run dbt quietly. Gives its nodes' results, or the manifest of `parse`. `log` gets the adapter's lines."""
    from dbt.cli.main import dbtRunner

    # dbt's own exception says only that an inline query is wrong, and not why.
    inline_errors: list[str] = []

    def listen(event: Any) -> None:
        if event.info.name == "ParseInlineNodeError":
            inline_errors.append(event.data.exc)
        if event.info.name in ("AdapterEventInfo", "AdapterEventWarning"):
            log(event.info.msg)

    with _environment(env or {}):
        invoked = dbtRunner(callbacks=[listen]).invoke(
            [*arguments, "--project-dir", str(project_dir), "--log-level", "none"]
        )
    if isinstance(invoked.exception, KeyboardInterrupt):
        raise invoked.exception
    if not invoked.success:
        results = getattr(invoked.result, "results", [])
        failed = [f"{each.node.name}: {each.message}" for each in results if each.status in ("error", "fail")]
        problem = "\n".join(failed + inline_errors) or invoked.exception
        raise SmartlakeError(f"dbt {arguments[0]} failed.\n{problem}\nIts log is in {project_dir / 'logs'}.")
    return invoked.result


@contextmanager
def _environment(values: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ[name] for name in values if name in os.environ}
    os.environ.update(values)
    try:
        yield
    finally:
        for name in values:
            del os.environ[name]
        os.environ.update(before)

"""Which profile and target a dbt command has settled on, from its flags, its variables and the project."""

from __future__ import annotations

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from dbt.adapters.factory import AdapterContainer
from dbt.flags import get_flags
from dbt_common.exceptions import DbtRuntimeError

from dbt_smartlake.config.job_variables import ci_schema
from dbt_smartlake.project.profiles import ProjectOptions


def watch_target(report: Callable[[ProjectOptions], None]) -> None:
    """`report` hears of it before the command reaches the lake. The patch lasts as long as the process."""
    register = AdapterContainer.register_adapter

    def watched(container: Any, config: Any, *arguments: Any, **options: Any) -> None:
        if config.credentials.type == "smartlake":
            folder, variables = Path(get_flags().PROFILES_DIR).resolve(), json.dumps(config.cli_vars, default=str)
            report(ProjectOptions(None, folder, config.profile_name, config.target_name, variables))
        elif ci_schema():
            raise DbtRuntimeError(
                f"The target {config.target_name} has type {config.credentials.type}, on which nothing keeps a CI run "
                "from production's tables. Give the job a target of type smartlake."
            )
        register(container, config, *arguments, **options)

    AdapterContainer.register_adapter = watched  # type: ignore[method-assign, assignment]

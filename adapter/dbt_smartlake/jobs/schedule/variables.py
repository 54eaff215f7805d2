"""`{{ env_var('NAME') }}` in jobs.yml. It is looked up only as it is used, so that a secret is stored nowhere."""

from __future__ import annotations

import os
import re

from dbt_smartlake.errors import ConfigError

_VARIABLE = re.compile(r"""\{\{\s*env_var\(\s*["'](\w+)["']\s*\)\s*\}\}""")


class NotSet(ConfigError):
    """Its text names the variable, and is part of a sentence."""


def filled_in(text: str) -> str:
    return _VARIABLE.sub(lambda found: _value(found[1]), text)


def values_in(text: str) -> list[str]:
    return [_value(name) for name in _VARIABLE.findall(text)]


def _value(name: str) -> str:
    if name not in os.environ:
        raise NotSet(f"the environment variable {name} is not set")
    return os.environ[name]

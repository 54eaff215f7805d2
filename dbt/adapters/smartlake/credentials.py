"""A target of profiles.yml as dbt holds it. `Profile` alone says which keys exist."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from dbt.adapters.contracts.connection import Credentials
from dbt_common.exceptions import DbtRuntimeError

from dbt_smartlake.config.base import parse
from dbt_smartlake.config.job_variables import ci_schema
from dbt_smartlake.config.profile import Profile
from dbt_smartlake.errors import ConfigError


def _profile(keys: Mapping[str, Any], project_root: Path) -> Profile:
    given = {key: value for key, value in keys.items() if value is not None}
    try:
        return parse(Profile, {**given, "project_root": project_root}, "target")
    except ConfigError as error:
        raise DbtRuntimeError(str(error)) from None


@dataclass
class SmartlakeCredentials(Credentials):
    database: str | None = None  # type: ignore[assignment]
    schema: str = ""
    #: Every other key, as written.
    settings: dict[str, Any] = field(default_factory=dict, repr=False)

    @classmethod
    def validate(cls, data: Any) -> None:
        _profile(data, Path())

    @classmethod
    def __pre_deserialize__(cls, data: dict[str, Any]) -> dict[str, Any]:
        settings = {key: value for key, value in data.items() if key not in ("database", "schema")}
        return {"database": data.get("catalog"), "schema": ci_schema() or data["schema"], "settings": settings}

    def __post_serialize__(self, dct: dict[str, Any], context: dict[str, Any] | None = None) -> dict[str, Any]:
        settings = dct.pop("settings")
        dct.pop("database", None)  # It is the `catalog` among them.
        return {**dct, **settings}

    def profile(self, project_root: Path, has_other_targets: bool = False) -> Profile:
        return _profile({**self.settings, "schema": self.schema, "has_other_targets": has_other_targets}, project_root)

    @property
    def type(self) -> str:
        return "smartlake"

    @property
    def unique_field(self) -> str:
        return self.schema

    def _connection_keys(self) -> tuple[str, ...]:
        # A key that `Profile` keeps out of its repr may hold a secret.
        public = [name for name, spec in Profile.model_fields.items() if spec.repr]
        return tuple(name for name in public if name not in ("project_root", "has_other_targets", "schema_name"))

    def connection_info(self, *, with_aliases: bool = False) -> Iterable[tuple[str, Any]]:
        """What `dbt debug` prints and Jinja's `target` holds."""
        profile = self.profile(Path())
        yield "database", self.database
        yield "schema", self.schema
        if profile.remote:
            # Tokens come after the address, as ;name=value.
            yield "remote", profile.remote.split(";")[0].rstrip("/")
        yield from profile.model_dump(include=set(self._connection_keys())).items()

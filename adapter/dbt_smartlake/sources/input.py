"""One relation that a model reads."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from dbt_smartlake.config.database import JdbcSource
from dbt_smartlake.config.messages import MessageSource
from dbt_smartlake.config.profile import Profile
from dbt_smartlake.config.source import External, Requirements
from dbt_smartlake.errors import ConfigError
from dbt_smartlake.sql.quoting import TableName


@dataclass(frozen=True)
class Input:
    #: As users name it: a model's name, or `source.table`.
    name: str
    relation: TableName
    external: External | None = None
    expected: Requirements = field(default_factory=Requirements)
    #: What it reads in turn, where it is a view of this project.
    parents: tuple[Input, ...] = ()
    #: The `data_type` of each of a source's `columns` that declares one.
    column_types: Mapping[str, str] = field(default_factory=dict)
    #: Set in place of `external`, which is for files.
    database: JdbcSource | None = None
    #: The folders that the project's models move loaded files to, as their config spells them.
    archives: tuple[str, ...] = ()
    #: Set in place of `external` too.
    messages: MessageSource | None = None
    #: Whether the model keeps a table by key, to which the messages' envelopes give the order and the deletes.
    is_followed: bool = False
    #: Whether `--defer` has taken it from another target.
    is_deferred: bool = False

    def is_spared(self, profile: Profile, own_schemas: Collection[str], change: str) -> bool:
        """For a model that deletes from it. `change` is as `Profile.leaves_out` takes it."""
        if self.is_deferred and not profile.read_only_sources:
            raise ConfigError(
                f"--defer has taken {self.name} from another target, and this model would delete from it. Nothing was "
                "deleted.\nBuild it in this target too, or set read_only_sources: true."
            )
        is_own = self.relation.namespace.lower() in own_schemas
        is_own &= not (self.external or self.database or self.is_deferred)
        return not is_own and profile.leaves_out(change)

    @property
    def quarantines(self) -> bool:
        return any(each and each.on_bad_value == "quarantine" for each in (self.external, self.messages))


def pick_inputs(inputs: Sequence[Input], names: Sequence[str], key: str) -> list[Input]:
    """The inputs that config `key` names. A source's table may go by its own name alone."""
    picked = []
    for name in names:
        found = [each for each in inputs if each.name.lower() == name.lower()]
        found = found or [each for each in inputs if each.name.lower().endswith(f".{name.lower()}")]
        if len(found) != 1:
            known = ", ".join(each.name for each in inputs) or "none"
            raise ConfigError(f"{key} names {name}, which is not one of this model's inputs. They are: {known}.")
        picked += found
    return picked


def main_input(inputs: Sequence[Input], named: str | None, ignored: Sequence[str], follower: str) -> Input:
    """The one that the `follower`, such as an execution mode, goes by."""
    others = pick_inputs(inputs, ignored, "inputs_to_ignore_filter")
    found = pick_inputs(inputs, [named], "main_input") if named else [each for each in inputs if each not in others]
    if not inputs:
        raise ConfigError(f"{follower} needs an input. Read it with ref() or source().")
    if len(found) != 1:
        names = ", ".join(each.name for each in inputs)
        raise ConfigError(f"{follower} follows one input. Set main_input to one of {names}.")
    return found[0]

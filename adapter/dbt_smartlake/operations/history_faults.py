"""`repair`: the faults of a history's versions, and the table without them."""

from __future__ import annotations

from dataclasses import dataclass, replace

from pyspark.sql import types as T

from dbt_smartlake.audit.record import AuditRecord
from dbt_smartlake.config.modes import DatedExtracts
from dbt_smartlake.delta.schema.scd2_columns import surrogate_key
from dbt_smartlake.delta.schema.types import comparable_row, find, resolve, row_of
from dbt_smartlake.errors import ConfigError, SparkError, ValidationFailed
from dbt_smartlake.materializations.historize.columns import FAR_OFF, Scd2Layout
from dbt_smartlake.materializations.historize.materialization import Historize
from dbt_smartlake.merge.duplicate_keys import KEY, shown_key
from dbt_smartlake.operations.backups import keep_only_copy
from dbt_smartlake.operations.repair import RepairTarget
from dbt_smartlake.sql.quoting import enclosed, literal, quote, quote_all, select_list
from dbt_smartlake.state.repair_commit import rewrite

#: Each fault with its rule, in the order in which they are applied.
RULES = {
    "no start": "The version is removed.",
    "empty interval": "The version never holds, and is removed.",
    "reversed interval": "The version never holds, and is removed.",
    "exact duplicate": "One copy stays.",
    "same start": "Of versions with the same values, the longest stays. Of differing ones, the one that is preferred.",
    "second open version": "The earlier one ends when the next starts.",
    "overlap": "The earlier version ends when the next starts.",
    "equal neighbours": "They become one version, with the values of the first.",
    "other open end": "It gets the mark that most open versions have.",
    "wrong current flag": "It is set on open versions alone.",
    "no surrogate key of its own": "It gets a new one. Of versions that share one, the earliest keeps it.",
}
_START, _END, _FAULT = "_smartlake_start", "_smartlake_end", "_smartlake_fault"
_PREFERRED, _UNDECIDED, _STAYS = "_smartlake_preferred", "_smartlake_undecided", "_smartlake_stays"
_LACKS_KEY = "_smartlake_lacks_key"
_EXAMPLES = 3


@dataclass(frozen=True)
class Fault:
    name: str
    count: int
    examples: list[str]


class HistoryRepair:
    """Finds the faults. Only `apply` writes."""

    def __init__(self, target: RepairTarget, history: Historize, prefer: str | None) -> None:
        self._target, self._session, config = target, target.lake.session, history.config
        self.table = table = target.table()
        layout = Scd2Layout.of(self._session, config, table, strict=False)
        self._layout = layout = replace(layout, shape=layout.stored or layout.shape)
        for name in resolve(table.schema, [config.valid_from, config.valid_to], "history_style"):
            if not isinstance(table.schema[name].dataType, T.TimestampType):
                raise ConfigError(f"The column {name} of {table.name} must be a TIMESTAMP. Convert it first.")
        meta = T.StructType(list(layout.columns().values()))
        self._data = T.StructType([field for field in table.schema if not find(meta, field.name)])
        self._key = [self._data[name] for name in resolve(self._data, config.unique_key, "unique_key")]
        dating = config.execution_mode.extract_time if isinstance(config.execution_mode, DatedExtracts) else None
        ordering: list[object] = [*config.ordering] if config.change_time else [dating]
        idle = {name.lower() for name in ordering if isinstance(name, str)}
        roles = history.roles(self._data)
        self._compared = [field for field in roles.compared if field.name.lower() not in idle]
        self._in_place = [field.name for field in roles.in_place]
        try:
            self._judged = self._session.checkpoint(self._judge(enclosed(prefer or "0")), "versions")
        except SparkError as error:
            if prefer is None or not (error.condition or "").startswith(("UNRESOLVED", "PARSE", "DATATYPE")):
                raise
            raise ConfigError(f"--prefer must be an expression on the columns of {table.name}: {error}") from None
        self.faults = [self._found(f"{_FAULT} = {literal(name)}", name) for name in self._names()]
        #: Differing versions that start at one instant, and of which none is preferred.
        self.undecided = self._found(_UNDECIDED, "undecided", limit=20, values=True)

    def apply(self) -> str:
        target, table = self._target, self.table
        if self.undecided.count:
            raise ValidationFailed(
                f"{self.undecided.count} versions of {table.name} start at the same instant as another that differs, "
                "and it is not known which is right.",
                "Say which stays with --prefer EXPRESSION, on the table's columns. The highest value wins, as in "
                "--prefer updated_at.",
            )
        taken = keep_only_copy(target, table, "repair")
        ending = {name.lower(): value for name, value in self._layout.ending(_END).items()}
        if name := self._layout.shape.surrogate_key:
            # Salted, since the plain one may be that of a version which has moved.
            fresh = f"md5({surrogate_key(KEY, _START)} || 'repair {table.progress.seq}')"
            ending[name.lower()] = f"IF({_LACKS_KEY}, {fresh}, {quote(name)})"
        values = {name: ending.get(name.lower(), quote(name)) for name in table.schema.names}
        rows = f"SELECT {select_list(values)} FROM {self._judged} WHERE {_STAYS}"
        newest = self._session.rows(f"SELECT max(greatest({_START}, {_END})) AS t FROM {self._judged} WHERE {_STAYS}")

        def step(record: AuditRecord) -> str:
            last = target.table(agreed=table).metadata
            # Someone else may have written versions that are later than the newest load.
            until = max(filter(None, (last and last.loaded_until, newest[0]["t"])), default=None)
            changes = {"loaded_until": until} if last and "events" not in last.inputs else {}
            metadata = table.progress.next_change(last, target.run, repair="repair", **changes)
            record.note_commit(rewrite(target.lake, table, table, rows, metadata))
            mended = sum(fault.count for fault in self.faults)
            return f"Mended {mended} faults of {table.name}. What it held before is in the backup {taken}."

        return target.repair("repair", step)

    def _judge(self, preferred: str) -> str:
        """Each row with its fault, whether it stays, and its end to be."""
        shape, values = self._layout.shape, row_of([comparable_row(self._data), "_sl_gone"])
        flag = f"NOT {quote(shape.is_current)} <=> ({_END} IS NULL)" if shape.is_current else "FALSE"
        is_far = f"h.{quote(shape.valid_to)} >= {literal(FAR_OFF)}"
        rows = (
            f"SELECT *, {comparable_row(self._key, 'h')} AS {KEY}, {shape.start('h')} AS {_START}, "
            f"CASE WHEN NOT {is_far} THEN {shape.until('h')} END AS {_END}, {preferred} AS {_PREFERRED}, "
            f"{is_far} AND NOT {shape.is_open('h')} AS _smartlake_other_mark, "
            f"{shape.marks_deletion('h')} AS _sl_gone FROM {self.table.name.sql} h"
        )
        copy = f"row_number() OVER (PARTITION BY {KEY}, {_START}, {_END}, {values} ORDER BY {_PREFERRED} DESC)"
        sound = (
            f"SELECT *, CASE WHEN {_START} IS NULL THEN 'no start' WHEN {_END} = {_START} THEN 'empty interval' "
            f"WHEN {_END} < {_START} THEN 'reversed interval' WHEN {copy} > 1 THEN 'exact duplicate' END "
            f"AS _sl_unsound FROM ({rows})"
        )
        tied = f"PARTITION BY {KEY}, {_START}, _sl_unsound IS NULL"
        ranked = (
            f"SELECT *, rank() OVER ({tied} ORDER BY {_PREFERRED} DESC) = 1 AND _sl_unsound IS NULL AS _sl_is_best, "
            f"row_number() OVER ({tied} ORDER BY {_PREFERRED} DESC, {_END} DESC NULLS FIRST) = 1 "
            f"AND _sl_unsound IS NULL AS _sl_is_kept FROM ({sound})"
        )
        in_time = f"OVER (PARTITION BY {KEY}, _sl_is_kept ORDER BY {_START})"
        best, state = f"IF(_sl_is_best, {values}, NULL)", row_of([comparable_row(self._compared), "_sl_gone"])
        followed = (
            f"SELECT *, _sl_is_best AND min({best}) OVER ({tied}) != max({best}) OVER ({tied}) AS {_UNDECIDED}, "
            f"lead({_START}) {in_time} AS _sl_next, "
            f"count_if({_END} IS NULL) OVER (PARTITION BY {KEY}, _sl_is_kept) AS _sl_open, "
            f"lag({state}) {in_time} <=> {state} AND (lag({_END}) {in_time} < {_START}) IS NOT TRUE AS _sl_joins "
            f"FROM ({ranked})"
        )
        lacks_key = "FALSE"
        if own := shape.surrogate_key and quote(shape.surrogate_key):
            sharing = f"PARTITION BY {own}, _sl_is_kept AND NOT _sl_joins ORDER BY {_START}, {KEY}"
            lacks_key = f"{own} IS NULL OR row_number() OVER ({sharing}) > 1"
        runs = f"SELECT *, count_if(NOT _sl_joins) {in_time} AS _sl_run, {lacks_key} AS {_LACKS_KEY} FROM ({followed})"
        from_the_last = {_END: f"least({_END}, _sl_next)", **{name: quote(name) for name in self._in_place}}
        in_run = f"OVER (PARTITION BY {KEY}, _sl_is_kept, _sl_run)"
        last = {
            name: f"IF(_sl_is_kept, max_by({value}, {_START}) {in_run}, {value})"
            for name, value in from_the_last.items()
        }
        return f"""SELECT * EXCEPT ({quote_all(last)}), {select_list(last)}, _sl_is_kept AND NOT _sl_joins AS {_STAYS},
  CASE WHEN _sl_unsound IS NOT NULL THEN _sl_unsound WHEN NOT _sl_is_kept THEN 'same start'
       WHEN _sl_next IS NOT NULL AND {_END} IS NULL AND _sl_open > 1 THEN 'second open version'
       WHEN _sl_next IS NOT NULL AND ({_END} <= _sl_next) IS NOT TRUE THEN 'overlap'
       WHEN _sl_joins THEN 'equal neighbours' WHEN _smartlake_other_mark THEN 'other open end'
       WHEN {flag} THEN 'wrong current flag' WHEN {_LACKS_KEY} THEN 'no surrogate key of its own' END AS {_FAULT}
FROM ({runs})"""

    def _names(self) -> list[str]:
        found = {row["fault"] for row in self._session.rows(f"SELECT DISTINCT {_FAULT} AS fault FROM {self._judged}")}
        return [name for name in RULES if name in found]

    def _found(self, condition: str, name: str, limit: int = _EXAMPLES, values: bool = False) -> Fault:
        shape = self._layout.shape
        shown = [shape.valid_from, shape.valid_to, *(f.name for f in self._data if values and f not in self._key)]
        pairs = (f"{literal(f'{each}=')} || left(coalesce(string(v.{quote(each)}), 'NULL'), 40)" for each in shown)
        rows = self._session.rows(
            f"SELECT concat_ws(', ', {shown_key('v', self._key)}, {', '.join(pairs)}) AS shown, count(*) OVER () AS n "
            f"FROM {self._judged} v WHERE {condition} ORDER BY {KEY}, {_START}, 1 LIMIT {limit}"
        )
        return Fault(name, rows[0]["n"] if rows else 0, [row["shown"] for row in rows])

"""Text to a declared type, as SQL: the usual spellings are taken, and a value that would change is refused."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from pyspark.sql import types as T

from dbt_smartlake.delta.schema.types import ddl
from dbt_smartlake.errors import ConfigError
from dbt_smartlake.sources.files.text.reader import NO_MISFITS, URI, Step, matches, path_of, refusal
from dbt_smartlake.sql.quoting import literal

MOMENTS = (T.DateType, T.TimestampType, T.TimestampNTZType)
_MONTHS = ["january", "february", "march", "april", "may", "june", "july", "august", "september", "october"]
_MONTHS += ["november", "december"]
_DAY = r"\d{4}-\d\d?-\d\d?"
_TIME = r"[T ]\d\d?:\d\d:\d\d(?:\.\d{1,6}0*)?"
_ZONE = r" ?(?:Z|UTC|GMT|[-+]\d\d(?::?\d\d)?|[A-Z]\w+/[\w/]+)"
_SPACE = r"[\s\u00a0]"
#: These, and `number_pattern`, are read by Python and Java.
SPACERS = r" '\u00a0\u202f\u2019"
NUMERIC_DATE = r"(\d\d?)[-/](\d\d?)[-/](\d{4})(?!\d)"


def number_pattern(mark: str) -> str:
    """A number with this decimal mark, and perhaps the other between its thousands."""
    other = "," if mark == "." else "."
    whole = rf"\d*|[1-9]\d{{0,2}}(?:[{other}{SPACERS}]\d{{3}})+" + (r"|[1-9]\d?(?:,\d\d)+,\d{3}" if mark == "." else "")
    return rf"[-+]?(?=[{mark}]?\d)(?:{whole})(?:[{mark}]\d*)?(?:[eE][-+]?\d{{1,3}})?"


NUMBERS = {mark: re.compile(number_pattern(mark), re.ASCII) for mark in ".,"}


@dataclass(frozen=True)
class Cell:
    name: str
    #: SQL for its text.
    text: str
    kind: T.DataType


@dataclass(frozen=True)
class Typing:
    """How a file writes numbers and dates, where one value alone cannot tell."""

    options: Mapping[str, str] = field(compare=False)
    #: The decimal mark, if it is known.
    decimal: str | None
    #: Whether 1.234 is a fraction unless shown otherwise. Who writes semicolons often means a thousand.
    trusts_point: bool
    day_first: bool | None
    #: SQL for the name of a seed's file. A seed has no options to point to.
    seed: str | None = None
    #: Whether a cell that does not fit is NULL. One that could be read in two ways is still refused.
    is_lenient: bool = False

    def misfits(self, cells: Sequence[Cell], values: Mapping[str, str]) -> str | None:
        """The value of MISFITS after the `steps` that give `values`. None unless it `is_lenient`."""
        if not self.is_lenient:
            return None
        texts = {
            cell.name.lower(): f"CASE WHEN {values[cell.name]} IS NULL AND NOT {matches(cell.text, f'{_SPACE}*')} "
            f"THEN {cell.text} END"
            for cell in cells
            if not isinstance(cell.kind, T.StringType)
        }
        return misfits_of(texts)

    def steps(self, cells: Sequence[Cell]) -> tuple[list[Step], dict[str, str]]:
        """Steps that convert and check every cell, whichever a query selects, and then each cell's value by name."""
        steps: list[list[str]] = []
        values, checked = {cell.name: cell.text for cell in cells}, []
        for at, cell in enumerate(cells):
            if isinstance(cell.kind, T.StringType):
                continue
            # Most cells need none of the rewrites, which pass quickly over a NULL.
            spellings = [f"IF({matches(cell.text, self._usual(cell.kind))}, NULL, {cell.text})"]
            spellings += [rewrite(f"_spelt{depth}_{at}") for depth, rewrite in enumerate(self._rewrites(cell.kind))]
            for depth, spelling in enumerate(spellings):
                if depth == len(steps):
                    steps.append(["*"])
                steps[depth].append(f"{spelling} AS _spelt{depth}_{at}")
            quick = f"CASE WHEN _spelt0_{at} IS NULL THEN try_cast({cell.text} AS {ddl(cell.kind)}) END"
            checked.append(f"'_typed{at}', coalesce({quick}, {self.checked(cell, f'_spelt{depth}_{at}')})")
            values[cell.name] = f"_typed{at}"
        last = [["*", f"inline(array(named_struct({', '.join(checked)})))"]] if checked else []
        return [*steps, *last], values

    def checked(self, cell: Cell, plain: str) -> str:
        """The value of `plain`, which is the cell's text in Spark's own spelling."""
        if isinstance(cell.kind, T.StringType):
            return plain
        if isinstance(cell.kind, T.StructType | T.ArrayType | T.MapType | T.VariantType):
            raise ConfigError(
                f"The column {cell.name} is declared as {ddl(cell.kind)}, which no cell is. Parse it in a model."
            )
        blank = matches(cell.text, f"{_SPACE}*")
        return f"coalesce({exactly(cell.kind, plain)}, CASE WHEN NOT {blank} THEN {self._refusal(cell)} END)"

    @property
    def _ambiguous_number(self) -> str:
        if self.decimal:
            return "(?!)"
        return rf"[-+]?[1-9]\d{{0,2}}[{',' if self.trusts_point else '.,'}]\d{{3}}"

    def _refusal(self, cell: Cell) -> str:
        def refuse(what: str, fix: str, option: str) -> str:
            problem = f"the column {cell.name} holds '\0', which {what}"
            return refusal(problem, fix, "" if self.seed else option, cell.text, file=self.seed or path_of(URI))

        kind, key = cell.kind, _format_key(cell.kind)
        misfit = refuse(f"does not fit the type {ddl(kind)}", "Correct the value or the type", key or "nullValue")
        misfit = "NULL" if self.is_lenient else misfit
        if isinstance(kind, T.NumericType) and not self.decimal:
            form = rf"\W*{self._ambiguous_number}\W*"
            unsure = refuse("may be a fraction or thousands", "Write it as 1234 or 1.2340", 'decimal to "." or ","')
        elif key and self.day_first is None and not self.options.get(key.lower()):
            form = r"\s*(0?[1-9]|1[0-2])[-/](0?[1-9]|1[0-2])[-/]\d{4}.*"
            unsure = refuse("may have the day or the month first", "Write it as year-month-day", key)
        else:
            return misfit
        return f"IF({matches(cell.text, form)}, {unsure}, {misfit})"

    def _usual(self, kind: T.DataType) -> str:
        """Spellings that a bare cast reads exactly, or not at all."""
        if isinstance(kind, T.NumericType):
            scale = kind.scale if isinstance(kind, T.DecimalType) else 0 if isinstance(kind, T.IntegralType) else 20
            fraction = rf"(?:\.\d{{1,{scale}}})?" if scale and self.decimal != "," else ""
            return rf"(?!{self._ambiguous_number}\z)-?\d{{1,30}}{fraction}"
        if isinstance(kind, MOMENTS) and not self.options.get(_format_key(kind).lower()):
            return _DAY if isinstance(kind, T.DateType) else _DAY + _TIME
        return "(?!)"

    def _rewrites(self, kind: T.DataType) -> list[Callable[[str], str]]:
        if isinstance(kind, T.NumericType):
            return [_signed, self._plain_number]
        if isinstance(kind, MOMENTS):
            if given := self.options.get(_format_key(kind).lower()):
                read = "try_to_timestamp({}, {})"
                return [lambda text: f"CAST({read.format(_trimmed(text), literal(given))} AS STRING)"]
            return [_trimmed, self._plain_day, _plain_time]
        return []

    def _plain_number(self, text: str) -> str:
        readings = [f"WHEN {matches(text, self._ambiguous_number)} THEN NULL"]
        for mark in self.decimal or ".,":
            spacers = f"[{SPACERS}{'.' if mark == ',' else ','}]"
            plain = f"replace({_replaced(text, spacers, '')}, ',', '.')"
            readings.append(f"WHEN {matches(text, number_pattern(mark))} THEN {plain}")
        return f"CASE {' '.join(readings)} WHEN {matches(text, '(?i)nan|[-+]?inf(inity)?')} THEN {text} END"

    def _plain_day(self, text: str) -> str:
        order = self.day_first
        above_12 = r"(?:1[3-9]|[23]\d)"
        forms = [(r"(\d{4})[-/.](\d\d?)[-/.](\d\d?)", "$1-$2-$3"), (r"(\d{4})(\d\d)(\d\d)(?!\d)", "$1-$2-$3")]
        forms.append((r"(\d\d?)\. ?(\d\d?)\. ?(\d{4})", "$3-$2-$1"))
        if order is None:
            forms.append((rf"(?={above_12}|0?(\d\d?)[-/]0?\1[-/]){NUMERIC_DATE}", "$4-$3-$2"))
            forms.append((rf"(?=\d+[-/]{above_12}){NUMERIC_DATE}", "$3-$1-$2"))
        else:
            forms.append((NUMERIC_DATE, "$3-$2-$1" if order else "$3-$1-$2"))
        readings = [
            f"WHEN {text} RLIKE {literal('^' + form)} THEN {_replaced(text, '^' + form, to)}" for form, to in forms
        ]
        names = "|".join(f"{month[:3]}(?:{month[3:]})?" for month in _MONTHS) + "|sept"
        named = _replaced(
            text, rf"(?i)^(?:(\d\d?)\.?[- ]?(?:{names})\.?,?[- ]?|(?:{names})\.? (\d\d?),? )(\d{{4}})", "$3-#-$1$2"
        )
        word = f"lower(regexp_extract({text}, '[A-Za-z]{{3}}', 0))"
        month = f"array_position(array({', '.join(literal(each[:3]) for each in _MONTHS)}), {word})"
        return f"CASE {' '.join(readings)} ELSE replace({named}, '#', CAST({month} AS STRING)) END"


def misfits_of(texts: Mapping[str, str]) -> str:
    """From each column's text that does not fit, or NULL."""
    if not texts:
        return NO_MISFITS
    pairs = ", ".join(f"{literal(name)}, {text}" for name, text in texts.items())
    is_good = f"coalesce({', '.join(texts.values())}) IS NULL"
    return f"IF({is_good}, {NO_MISFITS}, map_filter(map({pairs}), (name, text) -> text IS NOT NULL))"


def typing_of(
    options: Mapping[str, str], sep: str = ",", numbers: Iterable[str] = (), dates: Iterable[str] = ()
) -> Typing:
    """The first value that can be read in one way only settles it. A value that contradicts it is an error later."""
    decimal = options.get("decimal")
    if decimal not in (None, ".", ","):
        raise ConfigError(f'The option decimal must be "." or ",", not {decimal!r}.')
    day_first = next((order for order in map(_is_day_first, dates) if order is not None), None)
    return Typing(options, decimal or next(filter(None, map(_mark, numbers)), None), sep != ";", day_first)


def _mark(cell: str) -> str | None:
    if "." not in cell and "," not in cell:
        return None
    fitting = [mark for mark, form in NUMBERS.items() if form.fullmatch(cell.strip(" ()-\u2212"))]
    return fitting[0] if len(fitting) == 1 else None


def _is_day_first(cell: str) -> bool | None:
    found = re.match(NUMERIC_DATE, cell.strip(), re.ASCII)
    if not found or (int(found[1]) > 12) == (int(found[2]) > 12):
        return None
    return int(found[1]) > 12


def is_converted(kind: T.DataType) -> bool:
    """Whether a column of this type is read as text, and then converted."""
    return isinstance(kind, T.AtomicType) and not isinstance(kind, T.VariantType)


def _format_key(kind: T.DataType) -> str:
    return "dateFormat" if isinstance(kind, T.DateType) else "timestampFormat" if isinstance(kind, MOMENTS) else ""


def _replaced(text: str, pattern: str, by: str) -> str:
    return f"regexp_replace({text}, {literal(pattern)}, {literal(by)})"


def _trimmed(text: str) -> str:
    return f"btrim({text}, {literal(' ' + chr(9) + chr(0xA0))})"


def _signed(text: str) -> str:
    """Accountants put a negative number in brackets, or its sign behind it."""
    return _replaced(_trimmed(text), r"^(?:\((.+)\)|(.+)-|\u2212(.+))$", "-$1$2$3")


def _plain_time(text: str) -> str:
    clock = r"(?i)^(\S+?),? +(0?[1-9]|1[0-2])(:[\d:.]+) ?([ap])m$"
    hour, half = (f"regexp_extract({text}, {literal(clock)}, {group})" for group in (2, 4))
    hours = f"CAST(CAST({hour} AS INT) % 12 + IF(lower({half}) = 'p', 12, 0) AS STRING)"
    whole_day = f"IF({text} RLIKE {literal(clock)}, replace({_replaced(text, clock, '$1 #$3')}, '#', {hours}), {text})"
    return _replaced(whole_day, r"^([\d-]+[T ]\d\d?:\d\d)(?![:\d])", "$1:00")


def exactly(kind: T.DataType, plain: str) -> str:
    """NULL where a cast would fail, round, cut or overflow."""
    cast = f"try_cast({plain} AS {ddl(kind)})"
    if isinstance(kind, T.IntegralType | T.DecimalType):
        scale = kind.scale if isinstance(kind, T.DecimalType) else 0
        wide = f"try_cast({plain} AS DECIMAL(38, {scale}))"
        short = matches(plain, rf"[-+]?\d*(?:\.\d{{0,{scale}}}0*)?")
        scientific = f"{plain} RLIKE '[eE]' AND try_cast({plain} AS DOUBLE) = CAST({wide} AS DOUBLE)"
        return f"CASE WHEN {short} OR {scientific} THEN try_cast({wide} AS {ddl(kind)}) END"
    if isinstance(kind, T.FractionalType):
        return f"CASE WHEN abs({cast}) < double('inf') OR {plain} RLIKE '(?i)nan|inf' THEN {cast} END"
    if isinstance(kind, MOMENTS):
        zone = f"(?:{_ZONE})?" if isinstance(kind, T.TimestampType) else ""
        time = r"[T ]0?0:00:00(?:\.0+)?Z?" if isinstance(kind, T.DateType) else _TIME + zone
        return f"CASE WHEN {matches(plain, f'{_DAY}(?:{time})?')} THEN {cast} END"
    return cast

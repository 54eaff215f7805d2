"""Running a Python model in this process."""

from __future__ import annotations

import copy
import datetime
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from dbt_smartlake.config.materializations.transform import output_table
from dbt_smartlake.python.call import call_user_code
from dbt_smartlake.python.confinement import unconfined
from dbt_smartlake.python.project_modules import offer_modules
from dbt_smartlake.python.to_spark import analyze, to_spark
from dbt_smartlake.spark.lake import Lake
from dbt_smartlake.sql.rewrite import replace_relations

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

#: Where the code that dbt appends to a model begins.
_POSTFIX = "# This part is user provided model code"

#: Gives a query with its inputs bound.
Bind = Callable[[str], str]
#: Gives one of a `transform` model's outputs as it was before the run.
EarlierOutput = Callable[[str], "DataFrame | None"]


class PythonModel:
    def __init__(self, lake: Lake, name: str, path: str, compiled: str, config: Mapping[str, Any]) -> None:
        self._lake, self._name, self._path = lake, name, path or f"{name}.py"
        self._config = config
        self._file = lake.profile.project_root / self._path
        code, _, self._postfix = compiled.rpartition(_POSTFIX)
        self._code = "\n" * self._lines_stripped(code) + code

    def call(self, bind: Bind, earlier_output: EarlierOutput | None = None) -> object:
        """Whatever its `model` function returns."""
        offer_modules(self._lake, self._code)
        dbt = _Dbt(self._lake, bind, self._postfix, _Config(self._config), earlier_output)
        # A plain dict, since workers could not import a module: UDFs defined here then travel by value.
        names: dict[str, Any] = {"__name__": f"dbt_model_{self._name}", "__file__": str(self._file)}

        def run() -> object:
            exec(compile(self._code, self._path, "exec", dont_inherit=True), names)
            return names["model"](dbt, self._lake.session.spark)

        return call_user_code(self._lake, self._path, run, self._code)

    def frame(self, returned: object, who: str = "The model") -> DataFrame:
        def analyzed() -> DataFrame:
            frame = to_spark(self._lake.session, returned, who)
            analyze(frame)
            return frame

        return call_user_code(self._lake, self._path, analyzed, self._code)

    def _lines_stripped(self, code: str) -> int:
        """dbt drops a file's leading blank lines, which would put every line number off."""
        with suppress(OSError, UnicodeError):
            text = self._file.read_text(encoding="utf-8")
            if code.partition("\n")[0].strip() == text.lstrip().partition("\n")[0].strip():
                return text[: len(text) - len(text.lstrip())].count("\n")
        return 0


class _This(str):
    """The model's relation. It is text, so that `session.table(dbt.this)` takes it."""

    database: str | None
    schema: str
    identifier: str


class _Config:
    """dbt's own holds only the keys that its parser saw being read, and silently gives the default for the others."""

    def __init__(self, values: Mapping[str, Any]) -> None:
        self._values = copy.deepcopy(dict(values))

    def __call__(self, *arguments: Any, **keys: Any) -> None:
        """dbt took these when it parsed the model."""

    def get(self, key: str, default: Any = None) -> Any:
        return self._values.get(key, default)

    def meta_get(self, key: str, default: Any = None) -> Any:
        return self._values.get("meta", {}).get(key, default)


class _Dbt:
    """A model's `dbt` argument."""

    def __init__(
        self, lake: Lake, bind: Bind, postfix: str, config: _Config, earlier_output: EarlierOutput | None
    ) -> None:
        self._lake, self._bind, self._earlier_output = lake, bind, earlier_output
        # Apart from the model's own names, since it defines `config`, `ref`, `source` and `this`.
        names: dict[str, Any] = {"datetime": datetime}
        exec(postfix, names)
        self._names = names["dbtObj"](str)
        self.config = config
        self.is_incremental: bool = self._names.is_incremental
        self.this = _This(self._names.this)
        self.this.schema, self.this.identifier = self._names.this.schema, self._names.this.identifier
        # dbt writes the text "None" for a model without one.
        self.this.database = None if (database := self._names.this.database) == "None" else database

    def ref(self, *names: str, output: str | None = None, **version: Any) -> DataFrame:
        relation = self._look_up("ref", names, version)
        if output is not None:
            relation = replace_relations(relation, lambda model: output_table(model, output).sql)
        return self._read(relation)

    def source(self, *names: str) -> DataFrame:
        return self._read(self._look_up("source", names, {}))

    def output(self, name: str) -> DataFrame | None:
        if self._earlier_output is None:
            raise TypeError("dbt.output is for materialized='transform'. Read this model's table through dbt.this.")
        return unconfined(partial(self._earlier_output, name))

    def _look_up(self, function: str, names: tuple[str, ...], version: dict[str, Any]) -> str:
        try:
            return str(getattr(self._names, function)(*names, **version))
        except KeyError:
            call = f"dbt.{function}({', '.join(map(repr, names))})"
            raise LookupError(
                f"dbt did not see {call} when it parsed the model. Call it in the model's file, on a line of its own."
            ) from None

    def _read(self, relation: str) -> DataFrame:
        return unconfined(lambda: self._lake.session.sql(self._bind(f"SELECT * FROM {relation}")))

"""The date in a file's or folder's name."""

from __future__ import annotations

import re
from dataclasses import dataclass
from datetime import datetime

_DAYS = ("%Y-%m-%d", "%Y_%m_%d", "%Y.%m.%d", "%Y%m%d", "%d.%m.%Y")
_TIMES = ("%H%M%S", "%H-%M-%S", "%H_%M_%S", "%H%M", "%H-%M")
#: The longest first, so that a time is not left behind in the name.
_FORMATS = (
    *(day + gap + time for time in _TIMES for day in _DAYS for gap in ("T", "_", "-", " ", "")),
    *_DAYS,
    "%Y-%m",
)


def _spelt(form: str, digits: str) -> str:
    return re.sub("%.", lambda part: digits.format(4 if part[0] == "%Y" else 2), form.replace(".", "[.]"))


_PATTERNS = {form: re.compile(f"(?<![0-9]){_spelt(form, '[0-9]{{{}}}')}(?![0-9])") for form in _FORMATS}


@dataclass(frozen=True)
class Dated:
    """What the names of one table's extracts share."""

    before: str
    form: str
    after: str

    @property
    def wildcards(self) -> str:
        return re.sub("%.", lambda part: "[0-9]" * (4 if part[0] == "%Y" else 2), self.form)

    def mode(self, example: str) -> dict[str, object]:
        """The `execution_mode` that finds the date in a path such as `example`."""
        pattern, own_before = f"({_spelt(self.form, '[0-9]{{{}}}')})", self.before.rpartition("/")[2]
        first = re.search(pattern, example[len(self.before) - len(own_before) :])
        if first and first.start() != len(own_before):  # Other digits come first.
            pattern = f"^.{{{len(own_before)}}}{pattern}"
        form = {} if self.form == _DAYS[0] else {"time_format": self.form}
        return {"type": "dated_extracts", "extract_time": {"file_name": pattern}, **form}


def date_in(path: str) -> tuple[Dated, datetime] | None:
    """The date in the last step of the path that has one."""
    for step in reversed(list(re.finditer("[^/]*[0-9]{4}[^/]*", path))):
        for form, pattern in _PATTERNS.items():
            for found in pattern.finditer(path, step.start(), step.end()):
                try:
                    time = datetime.strptime(found[0], form)
                except ValueError:
                    continue
                if 1970 <= time.year < 2100:
                    return Dated(path[: found.start()], form, path[found.end() :]), time
    return None

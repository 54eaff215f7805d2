"""A quick statement that is right for most input, and gives up at the first row for which it is not.

To check the rows beforehand would take a pass of its own, and a checkpoint.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from dbt_smartlake.errors import SparkError

#: Spark logs it as the error of a task.
_GIVEN_UP = "This is no fault. The load tried a shortcut, and now takes the longer way."


def or_give_up(holds: str, value: str = "TRUE") -> str:
    """SQL for `value`, in a row that meets the condition `holds`."""
    return f"IF({holds}, {value}, raise_error('{_GIVEN_UP}'))"


@contextmanager
def shortcut() -> Iterator[None]:
    """The block ends quietly where a statement gives up."""
    try:
        yield
    except SparkError as error:
        if _GIVEN_UP not in str(error):
            raise

"""The project's modules travel to Spark's Python workers inside each UDF, and so does a CI run's confinement.

Session artifacts cannot do this. On the lake's engine, a session without isolation fetches the files of every other
session, and its tasks fail when one of them ends or two share a name. Isolating all would recompile every query.
"""

from __future__ import annotations

import os
import pickle
import sys
import tempfile
import uuid
from typing import Any

from pyspark import cloudpickle

from dbt_smartlake.config.job_variables import HOW_TO_TRUST, confines_code
from dbt_smartlake.spark._compat import retire_worker, wrap_sent_functions
from dbt_smartlake.worker import landlock


def ship(archive: bytes | None, names: set[str]) -> None:
    """From now on, each function that goes to Spark brings this zip file of the top-level modules `names` along."""
    # Workers outlive a run, and must not keep what its modules have read or cached.
    parcel = (uuid.uuid4().hex, sorted(names), archive)
    for module in (sys.modules[__name__], sys.modules[retire_worker.__module__], landlock):
        cloudpickle.register_pickle_by_value(module)

    def wrapped(pickled: bytes, is_udf: bool) -> _Call:
        return _Call(*parcel, pickled, is_udf and confines_code())

    wrap_sent_functions(wrapped if archive or confines_code() else None)


class _Call:
    def __init__(self, *arguments: Any) -> None:
        self._arguments = arguments

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpack, self._arguments


def _unpack(token: str, names: list[str], archive: bytes | None, pickled: bytes, is_confined: bool) -> Any:
    """Runs in the worker, which has the standard library and pyspark only."""
    import importlib
    import io
    import shutil
    import zipfile

    # Spark removes its local folders when it stops.
    local = os.environ.get("SPARK_LOCAL_DIRS", "").split(",")[0] or tempfile.gettempdir()
    old_token, old_names, old_folder = getattr(sys, "smartlake_modules", (None, [], None))
    if archive and old_token != token:
        for name in [name for name in sys.modules if name.partition(".")[0] in old_names]:
            del sys.modules[name]
        if old_folder in sys.path:
            sys.path.remove(old_folder)
            shutil.rmtree(old_folder, ignore_errors=True)
        folder = tempfile.mkdtemp(prefix="modules", dir=local)
        zipfile.ZipFile(io.BytesIO(archive)).extractall(folder)
        sys.path.insert(0, folder)
        importlib.invalidate_caches()
        vars(sys)["smartlake_modules"] = (token, names, folder)
    if is_confined:
        _confine(os.path.join(local, f"ci-{token}"))
    return pickle.loads(pickled)


def _confine(folder: str) -> None:
    """As `confinement.py` does with a CI run's other Python. The worker must then take no task of production's."""
    if not landlock.is_available():
        raise PermissionError(
            f"A CI run's UDFs need Linux 6.7 or later, with Landlock, on Spark's side. {HOW_TO_TRUST}"
        )
    if not landlock.is_restricted():  # A task may have several functions.
        os.makedirs(folder, exist_ok=True)
        tempfile.tempdir = folder
        retire_worker()
        landlock.restrict([folder], whole_process=True)

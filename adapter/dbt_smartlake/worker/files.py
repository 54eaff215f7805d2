"""Running a `file_transform` function on an executor."""

from __future__ import annotations

import gc
import hashlib
import inspect
import json
import os
import traceback
import uuid
from collections.abc import Callable, Sequence
from typing import IO, Any

#: fsspec's protocol and options, or None for the local disk.
System = tuple[str, dict[str, Any]] | None


def task(
    function: Callable[..., Any], groups: Sequence[Sequence[str]], source: System, target: System, prefix: str
) -> Callable[[int], str]:
    """What transforms one group of files. Outputs get names that start with `prefix`."""

    def run(group: int) -> str:
        results = []
        for path in groups[group]:
            try:
                # Spark may run a task twice at once, so each output has a name of its own.
                results.append(_transform(function, source, path, target, prefix + uuid.uuid4().hex))
            except (Exception, SystemExit) as error:
                # As a result, since Spark would try the task again and bury the cause in its own stack.
                results.append({"error": _described(error)})
                break
        return json.dumps(results)

    return run


def _transform(function: Callable[..., Any], source: System, path: str, target: System, output: str) -> dict[str, Any]:
    _, source_checksum = _measured(source, path)
    with _open(source, path, "rb") as reading, _open(target, output, "wb") as writing:
        returned = function(reading, writing)
        # A wrapper that the function left open, such as a GzipFile, writes its last bytes when it is collected.
        gc.collect()
    size, checksum = _measured(target, output)
    if not size and (isinstance(returned, bytes | str) or inspect.isgenerator(returned) or hasattr(returned, "read")):
        raise TypeError("The function wrote nothing, and what it returns is not used. Write to its second argument.")
    return {"path": output, "size": size, "checksum": checksum, "source_checksum": source_checksum}


def _open(system: System, path: str, mode: str) -> IO[bytes]:
    if system is None:
        return open(path, mode)
    try:
        import fsspec

        found = fsspec.filesystem(system[0], **system[1])
    except ImportError as error:
        raise ImportError(f"Spark's workers need fsspec and its driver for {system[0]}: {error}") from None
    file: IO[bytes] = found.open(path, mode)
    return file


def _measured(system: System, path: str) -> tuple[int, str]:
    size, found = 0, hashlib.sha256()
    with _open(system, path, "rb") as file:
        while block := file.read(1 << 20):
            size += len(block)
            found.update(block)
        if system is None:  # The input may be deleted next, so the output must outlast a power cut.
            os.fsync(file.fileno())
    return size, found.hexdigest()


def _described(error: BaseException) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    places = [f'  File "{each.filename}", line {each.lineno}, in {each.name}\n' for each in frames]
    own = [place for place, each in zip(places, frames, strict=True) if each.filename != frames[0].filename]
    return "".join([*own[:10], *traceback.format_exception_only(error)]).rstrip()

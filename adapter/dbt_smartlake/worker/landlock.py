"""Taking from a thread, for good, the right to change files or to open TCP connections. Linux enforces it."""

from __future__ import annotations

import ctypes
import os
import socket
import struct
import sys
from collections.abc import Iterable

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF, _NO_NEW_PRIVILEGES = 444, 445, 446, 38
#: Landlock's versions that brought rules for TCP, which is that of Linux 6.7, and for all threads at once.
_WITH_TCP, _WITH_ALL_THREADS = 4, 8
_WRITE_FILE, _TRUNCATE = 1 << 1, 1 << 14
#: The bits from 4 to 13 are for removing, making and moving each kind of file.
_CHANGES = _WRITE_FILE | _TRUNCATE | sum(1 << bit for bit in range(4, 14))
_BIND_AND_CONNECT, _ALL_THREADS = 0b11, 1 << 3


def is_available() -> bool:
    return _version() >= _WITH_TCP


def restrict(writable: Iterable[str], *, whole_process: bool = False) -> None:
    """Threads and processes that it starts afterwards are restricted too. `writable` are folders."""
    handled = struct.pack("=QQ", _CHANGES, _BIND_AND_CONNECT)
    rules = _call(_CREATE_RULESET, handled, len(handled), 0)
    try:
        # Python's multiprocessing keeps its locks in /dev/shm.
        for path in filter(os.path.exists, (*writable, os.devnull, "/dev/shm")):
            place = os.open(path, os.O_PATH)
            _call(_ADD_RULE, rules, 1, struct.pack("=Qi", _CHANGES if os.path.isdir(path) else _WRITE_FILE, place), 0)
            os.close(place)
        ctypes.CDLL(None).prctl(_NO_NEW_PRIVILEGES, *map(ctypes.c_ulong, (1, 0, 0, 0)))
        _call(_RESTRICT_SELF, rules, _ALL_THREADS if whole_process and _version() >= _WITH_ALL_THREADS else 0)
    finally:
        os.close(rules)


def is_restricted() -> bool:
    """Whether this thread is. Linux does not say, so it tries something that would be refused."""
    with socket.socket() as probe:
        try:
            probe.bind(("127.0.0.1", 0))
        except PermissionError:
            return True
    return False


def _version() -> int:
    try:
        return _call(_CREATE_RULESET, 0, 0, 1) if sys.platform == "linux" else 0
    except OSError:
        return 0


def _call(number: int, *arguments: int | bytes) -> int:
    given = (each if isinstance(each, bytes) else ctypes.c_long(each) for each in (number, *arguments))
    if (result := int(ctypes.CDLL(None, use_errno=True).syscall(*given))) < 0:
        raise OSError(ctypes.get_errno(), f"Landlock failed: {os.strerror(ctypes.get_errno())}")
    return result

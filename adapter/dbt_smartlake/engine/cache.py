"""The per-user cache, which all lakes share. It is safe to delete while no engine runs."""

from __future__ import annotations

import hashlib
import json
import os
from pathlib import Path

from dbt_smartlake.errors import EngineError


def cache_folder(name: str) -> Path:
    chosen = os.environ.get("SMARTLAKE_CACHE_DIR")
    root = Path(chosen) if chosen else Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "dbt-smartlake"
    folder = root.expanduser().resolve() / name
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise EngineError(
            f"Cannot create the cache {folder}: {error.strerror}. Set SMARTLAKE_CACHE_DIR to a folder you can write to."
        ) from None
    return folder


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:20]


def stamp(path: Path) -> tuple[str, int, int]:
    """Changes when the file does, without reading it."""
    status = path.stat()
    return str(path), status.st_size, status.st_mtime_ns

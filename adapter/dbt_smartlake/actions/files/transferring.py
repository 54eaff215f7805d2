"""`file_transfer`: this process copies the files."""

from __future__ import annotations

import hashlib
import uuid
from collections.abc import Iterator, Sequence
from contextlib import closing

from dbt_smartlake.actions.files.staging import Staged, Staging
from dbt_smartlake.actions.model import Model
from dbt_smartlake.errors import ConfigError
from dbt_smartlake.inputs.opened import File, digest
from dbt_smartlake.sql_tokens import tokens
from dbt_smartlake.storage.stores import StorageError


def check_body(model: Model) -> None:
    if next(tokens(model.code), None):
        raise ConfigError(
            "A file_transfer model copies files as they are, and its SQL would be ignored. Keep only its config. "
            "To run it after another model, add a comment: -- depends_on: {{ ref('other') }}"
        )


def copy_files(staging: Staging, files: Sequence[File]) -> list[Staged]:
    """Those that held still. A copy that an interrupted run finished is checked and used."""
    store, source = staging.route.target.store, staging.route.source.store
    stems = {
        file.name: staging.prefix + digest([source.location(file.location), file.size, file.modified]) for file in files
    }
    wanted, finished = set(stems.values()), {}
    for path in staging.leftovers():
        stem, _, checksum = path.rpartition(".")
        if stem in wanted:
            finished[stem] = checksum
        else:
            store.remove(path)

    def stage(file: File) -> Staged | None:
        stem = stems[file.name]
        checksum = finished.get(stem)
        if checksum is None or store.checksum(f"{stem}.{checksum}") != checksum:
            checksum = _copy(staging, file, stem)
        return Staged(file, f"{stem}.{checksum}", file.size, checksum, checksum) if checksum else None

    return [each for each in staging.crew.each(stage, files) if each]


def drop_unfinished(staging: Staging) -> None:
    for path in staging.leftovers():
        if "." not in path.removeprefix(staging.prefix):
            staging.route.target.store.remove(path)


def _copy(staging: Staging, file: File, stem: str) -> str | None:
    """Gives the checksum, which the finished copy has in its name. None if the file has changed since it was listed."""
    route, store = staging.route, staging.route.target.store
    partial, found, size = staging.prefix + uuid.uuid4().hex, hashlib.sha256(), 0

    def measured(blocks: Iterator[bytes]) -> Iterator[bytes]:
        nonlocal size
        for block in blocks:
            staging.crew.check()
            found.update(block)
            size += len(block)
            yield block

    try:
        with closing(route.source.store.read(file.location)) as blocks:
            store.write(partial, measured(blocks))
        if not route.holds_still(file):
            return None
        if size != file.size or store.checksum(partial) != found.hexdigest():
            raise StorageError("The copy differs from the file.")
        store.rename(partial, f"{stem}.{found.hexdigest()}")
    except StorageError as error:
        if _is_gone(staging, file):
            return None
        raise StorageError(
            f"{file.name} could not be copied. {error}\nNo file was delivered or deleted. Put that right and run "
            "again: the copies that were finished are kept for that."
        ) from None
    return found.hexdigest()


def _is_gone(staging: Staging, file: File) -> bool:
    try:
        return staging.route.source.store.stat(file.location) is None
    except StorageError:
        return False

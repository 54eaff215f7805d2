"""The project's own modules, in the profile's `python_paths`: importing them here, and sending them to Spark."""

from __future__ import annotations

import functools
import hashlib
import importlib
import io
import os
import re
import sys
import threading
import zipfile
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path, PurePosixPath
from types import CodeType, ModuleType
from typing import Any

from dbt_smartlake.config.base import did_you_mean
from dbt_smartlake.config.profile import Profile
from dbt_smartlake.errors import ConfigError
from dbt_smartlake.python.call import call_user_code
from dbt_smartlake.spark.lake import Lake


def import_function(lake: Lake, dotted_path: str, key: str) -> Callable[..., Any]:
    """The function that config `key` names. What it prints is logged, and what it raises shows its file and line."""
    module_name, _, name = dotted_path.rpartition(".")
    if not module_name or not all(part.isidentifier() for part in dotted_path.split(".")):
        raise ConfigError(f"{key} is {dotted_path!r}. Write it as module.function, such as cleaning.trim.")
    offer_modules(lake, module_name.partition(".")[0])

    def imported() -> ModuleType:
        try:
            return importlib.import_module(module_name)
        except ModuleNotFoundError as error:
            if not f"{module_name}.".startswith(f"{error.name}."):
                raise
            raise ConfigError(
                f"{key} names {dotted_path}, but there is no module {error.name}. Put it in one of the profile's "
                f"python_paths ({', '.join(lake.profile.python_paths)}), or install it."
            ) from None

    module = call_user_code(lake, dotted_path, imported)
    function = getattr(module, name, None)
    if not callable(function):
        hint = did_you_mean(name, (each for each, value in vars(module).items() if callable(value)))
        raise ConfigError(f"{key} names {dotted_path}, but {module_name} has no function {name}.{hint}")

    @functools.wraps(function, updated=())
    def call(*arguments: Any, **options: Any) -> Any:
        return call_user_code(lake, dotted_path, lambda: function(*arguments, **options))

    return call


def code_digest(profile: Profile) -> str:
    """Changes whenever one of the project's modules does."""
    return _Modules(profile).digest


def offer_modules(lake: Lake, code: str) -> None:
    """Let `code` import the project's modules as they are now, in this process and inside UDFs."""
    modules = _Modules(lake.profile)
    hidden = _FINDER.serve(modules)
    for name in sorted(hidden & set(re.findall(r"\w+", code))):
        lake.log(f"The project's module {name} cannot be imported: an installed module has that name. Rename it.")


class _Modules:
    def __init__(self, profile: Profile) -> None:
        self.folders = [profile.in_project(path) for path in profile.python_paths]
        #: Contents, by the path under which Python imports them.
        self.files: dict[PurePosixPath, bytes] = {}
        for folder in reversed(self.folders):
            if profile.project_root.resolve().is_relative_to(folder):
                raise ConfigError("python_paths holds the whole project. Name a folder of modules, such as python.")
            self._read(folder, PurePosixPath(), in_package=False)
        self.names = {_top_name(path) for path in self.files}
        digest = hashlib.sha256()
        for path, content in sorted(self.files.items()):
            digest.update(os.fsencode(f"{path}\0{len(content)}\0") + content)
        self.digest = digest.hexdigest()[:16]

    def _read(self, folder: Path, inside: PurePosixPath, in_package: bool) -> None:
        if not folder.is_dir() or (folder / "pyvenv.cfg").exists():
            return
        in_package = in_package or bool(inside.parts and (folder / "__init__.py").exists())
        for path in folder.iterdir():
            if path.name.startswith(".") or path.name == "__pycache__":
                continue
            if path.is_dir() and (in_package or path.name.isidentifier()):
                self._read(path, inside / path.name, in_package)
            elif path.is_file() and (in_package or path.suffix == ".py"):
                self.files[inside / path.name] = path.read_bytes()

    def pack(self, names: set[str]) -> bytes:
        archive = io.BytesIO()
        with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED) as packed:
            for path, content in self.files.items():
                if _top_name(path) in names:
                    packed.writestr(str(path), content)
        return archive.getvalue()


def _top_name(path: PurePosixPath) -> str:
    return path.parts[0].removesuffix(".py")


class _SourceOnly(SourceFileLoader):
    """Cached bytecode misses an edit that keeps a file's size and falls within the same second."""

    def get_code(self, fullname: str) -> CodeType:
        return compile(self.get_data(self.path), self.path, "exec", dont_inherit=True)


class _Finder:
    """Serves one project's modules at a time. It never hides an installed module, which dbt itself may need."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._folders: list[str] = []
        self._digest = ""
        self._names: set[str] = set()

    def serve(self, modules: _Modules) -> set[str]:
        """Returns the names that installed modules have taken."""
        from dbt_smartlake.python.ship_modules import ship

        folders = [str(folder) for folder in modules.folders]
        with self._lock:
            if (folders, modules.digest) != (self._folders, self._digest):
                importlib.invalidate_caches()
                names = {name for name in modules.names if not _is_installed(name, modules.folders)}
                for name in [name for name in list(sys.modules) if name.partition(".")[0] in self._names | names]:
                    del sys.modules[name]
                self._folders, self._digest, self._names = folders, modules.digest, names
                ship(modules.pack(names) if names else None, names)
                if self not in sys.meta_path:
                    sys.meta_path.insert(0, self)
            return modules.names - self._names

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name.partition(".")[0] not in self._names:
            return None
        spec = PathFinder.find_spec(name, path or self._folders)
        if spec and isinstance(spec.loader, SourceFileLoader):
            spec.loader = _SourceOnly(name, spec.loader.path)
        return spec


def _is_installed(name: str, folders: list[Path]) -> bool:
    for finder in sys.meta_path:
        spec = None if finder is _FINDER else finder.find_spec(name, None)
        if spec:
            # A bare folder of that name counts only once it is in use, as `google` is.
            places = [spec.origin] if spec.origin else list(spec.submodule_search_locations or [])
            ours = any(Path(place).resolve().is_relative_to(folder) for place in places for folder in folders)
            loaded = name in sys.modules and name not in _FINDER._names
            return not ours and (spec.origin is not None or loaded)
    return False


_FINDER = _Finder()

"""The steps that both take: list, select, write under temporary names, check, rename, commit, clean the source."""

from __future__ import annotations

import abc
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import cached_property
from typing import Any, Generic, TypeVar

from dbt_smartlake.audit.metrics import Counts
from dbt_smartlake.audit.record import AuditRecord
from dbt_smartlake.config.base import pick_config
from dbt_smartlake.config.job_variables import ci_schema
from dbt_smartlake.config.materializations.files import FilesConfig
from dbt_smartlake.config.run import Run
from dbt_smartlake.errors import ConfigError, NoData, ValidationFailed
from dbt_smartlake.materializations.files import select
from dbt_smartlake.materializations.files.clean_source import remove_sources
from dbt_smartlake.materializations.files.endpoints import Endpoints, names, shows_changes
from dbt_smartlake.materializations.files.manifest_table import FileManifestTable
from dbt_smartlake.materializations.files.staged_files import Staged, StagedFiles
from dbt_smartlake.pipeline.materialization import Materialization, Plan
from dbt_smartlake.pipeline.model import Model
from dbt_smartlake.sources.binder import Binder
from dbt_smartlake.sources.input import Input
from dbt_smartlake.sources.run_condition import RunCondition
from dbt_smartlake.sources.snapshot import File
from dbt_smartlake.spark.lake import Lake
from dbt_smartlake.sql.quoting import enclosed
from dbt_smartlake.storage.file_store import NO_SIZE, StorageError
from dbt_smartlake.storage.globs import is_own

C = TypeVar("C", bound=FilesConfig)


class FileMaterialization(Materialization, Generic[C]):
    config_class: type[C]
    #: Whether an output equals its source. Its size is then known ahead, and a later run can use a finished one.
    copies = False

    def __init__(self, lake: Lake, model: Model, run: Run) -> None:
        super().__init__(lake, model, run)
        self._connections = ExitStack()
        self._plan: FilePlan | None = None

    @cached_property
    def config(self) -> C:
        return pick_config(self.config_class, self.model.config)

    @abc.abstractmethod
    def check_model(self, endpoints: Endpoints) -> None:
        """Refuse a model that cannot work, before any file system is touched."""

    @abc.abstractmethod
    def write(self, staging: StagedFiles, files: Sequence[File]) -> list[Staged]:
        """Write the outputs under temporary names. Files that change meanwhile are left out."""

    def plan(self, record: AuditRecord) -> FilePlan:
        self._plan = None
        record.fingerprint = self.model.fingerprint(self.config, self.lake.profile)
        endpoints = Endpoints(self.lake, self.config, self._connections)
        self.check_model(endpoints)
        self._plan = FilePlan(self, endpoints, record)
        self._plan.select()
        return self._plan

    def without_data(self) -> None:
        if self._plan:  # There is none where the table is paused.
            self._plan.without_data()

    def close(self) -> None:
        self._connections.close()


class FilePlan(Plan):
    def __init__(self, of: FileMaterialization[Any], endpoints: Endpoints, record: AuditRecord) -> None:
        lake, model = of.lake, of.model
        self._of, self._endpoints, self._record = of, endpoints, record
        self._config: FilesConfig = of.config
        self._staging = StagedFiles(endpoints, model.relation)
        self._manifest = FileManifestTable(lake, model, of.run, record, endpoints)
        # The files decide what is unchanged, whatever the models that this one follows have done.
        gated = self._config.model_copy(update={"skip_unchanged": False})
        binder = Binder(lake.session, lake.profile, model.input)
        self._condition = RunCondition(
            lake, of.run, gated, model.inputs, binder, self._manifest.table, record.fingerprint
        )
        #: By name: what the table has of the listed files, and of those among them that are still as it says.
        self._known: dict[str, Staged] = {}
        self._unchanged: dict[str, Staged] = {}
        self._selected = select.SelectedFiles([], [])
        self._due: list[File] = []
        self._staged: list[Staged] = []
        self._removes = self._has_listed = False
        self._settled_at = 0.0

    def select(self) -> None:
        """Find the files that are due, and write nothing."""
        lake, model, run, config, endpoints = self._of.lake, self._of.model, self._of.run, self._config, self._endpoints
        if run.empty_or_sample:
            raise NoData(f"{run.empty_or_sample} moves no files")
        if not is_own(lake.profile, endpoints.to) and lake.profile.leaves_out(f"sends files to {endpoints.target}"):
            why = "as this is a CI run" if ci_schema() else "which is not in the project or in own_paths"
            raise NoData(f"read_only_sources spares {endpoints.target}, {why}")
        self._removes = config.consumes and not lake.profile.leaves_out(f"removes files from {endpoints.source}")
        self._condition.check()
        select.check_named(config, run)
        files, listed_at = self._list(), time.time()
        self._compare(files)
        listing = select.ListedFiles(lake, Input(str(endpoints.source), model.relation), files)
        self._selected = select.pick(self._of, config, listing, self._manifest.metadata, self._unchanged)
        self._record.partitions = self._selected.partitions
        changed = [file for file in self._selected.files if file.name not in self._unchanged]
        self._due = select.due(config, changed, self._known.keys() - self._staging.only_copies.keys())
        needed = [file for file in self._due if file.name not in self._staging.only_copies]
        needed += (each.file for each in self._unchanged.values() if self._removes)
        self._settled_at = endpoints.settled_at(needed, listed_at, self._removes)
        sizes = {file.name: file.size for file in self._due}
        self._count(sizes, exact=self._of.copies and NO_SIZE not in sizes.values())
        if not self._due:
            raise NoData(f"{endpoints.source} has no new or changed files")

    @property
    def metrics(self) -> dict[str, float]:
        return super().metrics | {"files_written": self.counts.records_written, "bytes_written": self._bytes}

    def sample(self, limit: int) -> list[dict[str, Any]]:
        return [
            {"change": change, "path": self._config.renamed(file.name), "source_size": file.size}
            for change, is_known in (("changed", True), ("new", False))
            for file in [file for file in self._due if (file.name in self._known) == is_known][:limit]
        ]

    def stage(self) -> None:
        self._prepare()
        self._staged = self._of.write(self._staging, self._due)
        sizes = {each.file.name: each.size for each in self._staged}
        if waiting := [file for file in self._due if file.name not in sizes]:
            self._of.lake.log(f"{self._of.model.name}: still changing, so left for the next run: {names(waiting)}.")
        if not sizes:
            raise NoData("the new files are still changing")
        self._count(sizes, exact=True)

    def abort(self, error: BaseException) -> None:
        with suppress(StorageError):
            self._staging.clear(keep_finished=self._of.copies and not isinstance(error, ValidationFailed | ConfigError))
            if isinstance(error, ValidationFailed):
                for name, copy in self._staging.find_only_copies().items():
                    self._of.lake.log(f"The server has removed {name}. It waits for the next run as {copy.path}.")

    def commit(self) -> None:
        if self._staged:
            self._staging.publish(self._staged, self._config.overwrite, self._removes)
        self._staging.clear()
        inputs = self._manifest.metadata.inputs if self._manifest.metadata else {}
        stored = {key: inputs[key] for key in ("mode", "position") if key in inputs}
        # A mode does not move past a file that is left for the next run.
        progress = self._selected.progress if len(self._staged) == len(self._due) else stored
        if self._staged or (self._selected.progress and progress != stored):
            self._manifest.commit(self._staged, self.counts, progress | self._condition.progress(backlog=False))

    def after_commit(self) -> None:
        self._staging.release_only_copies(self._staged)
        if self._config.consumes:
            sent = [each for each in self._staged if not each.is_only_copy]
            remove_sources(self._endpoints, sent, list(self._unchanged.values()))
        self._manifest.finish()

    def without_data(self) -> None:
        """A mode may have moved on all the same, and the sources of earlier runs may be left to remove."""
        if self._has_listed:
            # The folder is made, so that its readers find it empty and not missing.
            self._prepare()
            self.commit()
        self.after_commit()

    def _prepare(self) -> None:
        self._staging.prepare()
        self._endpoints.wait(self._settled_at)

    def _list(self) -> list[File]:
        endpoints = self._endpoints
        listed, copies, source = endpoints.files(), self._staging.find_only_copies(), endpoints.source
        # Files come and go, but a place that has never been there is a mistake.
        if listed is None and not copies and self._manifest.table is None:
            here = " on the machine that runs dbt" * bool(self._of.lake.profile.remote and not source.store.address)
            raise ConfigError(f"from_path ({source}) does not exist{here}. Make it, or correct the path.")
        # A later file with the name of an only copy waits its turn on the server.
        by_name = {file.name: file for file in [*(listed or ()), *(copy.file for copy in copies.values())]}
        files = [by_name[name] for name in sorted(by_name)]
        endpoints.check(files)
        self._has_listed = True
        if not files:
            raise NoData(f"{source} has no files")
        return files

    def _compare(self, files: Sequence[File]) -> None:
        self._known, store = self._manifest.latest(files), self._endpoints.source.store
        same = [
            replace(sent, file=file)
            for file in files
            if (sent := self._known.get(file.name)) and file.name not in self._staging.only_copies
            if file.size in (sent.file.size, NO_SIZE) and file.modified == sent.file.modified
        ]
        # For a file that is about to be deleted, an equal size and time are not proof enough.
        doubted = [each for each in same if self._removes or not shows_changes(each.file)]
        differing = self._endpoints.where(lambda it: store.checksum(it.file.location) != it.source_checksum, doubted)
        changed = {each.file.name for each in differing}
        self._unchanged = {each.file.name: each for each in same if each.file.name not in changed}

    def _count(self, sizes: dict[str, int], exact: bool) -> None:
        """From the outputs' sizes by name. Until they are written, the sources' sizes stand in for them."""
        read, changed = len(self._selected.files), len(sizes.keys() & self._known.keys())
        new, unchanged = len(sizes) - changed, read - len(self._due)
        self.counts = Counts(
            rows_read=read,
            rows_inserted=new,
            rows_updated=changed,
            rows_unchanged=unchanged,
            records_written=len(sizes),
        )
        self._bytes = sum(size for size in sizes.values() if size != NO_SIZE)
        self.summary = f"{new} new, {changed} changed, {unchanged} unchanged files ({_readable(self._bytes)})"
        self.fail_condition = self._config.metrics_fail_condition
        if self.fail_condition and not exact:
            self.fail_condition = f"key != 'bytes_written' and {enclosed(self.fail_condition)}"


def _readable(size: int) -> str:
    power = min((len(str(size)) - 1) // 3, 4)
    return f"{size / 1000**power:.1f} {' kMGT'[power]}B" if power else f"{size} bytes"

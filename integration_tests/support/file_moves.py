"""Runs of a file model without dbt around it."""

from __future__ import annotations

import os
import time
import uuid
from dataclasses import replace

from dbt_smartlake.config.connection import Connection
from dbt_smartlake.config.run import Run
from dbt_smartlake.materializations.registry import materialization
from dbt_smartlake.pipeline import runner
from dbt_smartlake.pipeline.model import Model
from integration_tests.support.loads import JAN, Loads, write

ODD = "sub/it's ${a} [1]*%20ü.csv"
#: Stands in for what dbt appends to a Python model.
_POSTFIX = """
# This part is user provided model code
class this(str):
    database = schema = identifier = ""
class dbtObj:
    def __init__(self, load): self.is_incremental, self.this = False, this()
"""


def put(folder, files, seconds_ago=0):
    for name, text in files.items():
        path = write(folder / name, text)
        if seconds_ago:
            os.utime(path, (time.time() - seconds_ago,) * 2)


def contents(folder):
    """Hidden files too."""
    paths = (os.path.join(parent, name) for parent, _, names in os.walk(folder) for name in names)
    return {os.path.relpath(path, folder): (folder / path).read_text() for path in paths}


class Moves(Loads):
    """From the folder `inbox` to the folder `landing`, unless the config says otherwise. It waits for no upload."""

    def __init__(self, lake, root, action="file_transfer", **config):
        self.inbox, self.landing = root / "inbox", root / "landing"
        self.inbox.mkdir(parents=True)
        given = {"from_path": str(self.inbox), "to_path": str(self.landing), "min_age_seconds": 0, **config}
        super().__init__(lake, action, **given)

    def profile(self, connections=None, **keys):
        named = {name: Connection(**values) for name, values in (connections or {}).items()}
        self.lake = replace(self.lake, profile=self.lake.profile.model_copy(update={"connections": named, **keys}))

    def run(self, code="", run=None, dry=False, **config):
        """A `dry` run gives its plan."""
        model = Model(self.name.name, self.name, self.action, code, {**self.config, **config})
        if self.action == "file_transform":
            model = replace(model, code=code + _POSTFIX, language="python", path="models/mend.py")
        try:
            given = Run(**{"run_id": uuid.uuid4().hex, "reference_timestamp": JAN, **(run or {})})
            return (runner.dry_run if dry else runner.run)(materialization(self.lake, model, given))
        finally:
            self.lake.session.reset()

    def refusal(self, *arguments, **config):
        """The message of a run that fails and commits nothing."""
        with self.refused(".") as caught:
            self.run(*arguments, **config)
        return str(caught.value)

    def folders(self):
        return contents(self.inbox), contents(self.landing)

    def over_sftp(self, server, port=None, side="from"):
        self.profile({"partner": server.connection(self.inbox if side == "from" else self.landing, port)})
        self.config |= {f"{side}_connection": "partner", f"{side}_path": None}

    def from_mailbox(self, mailbox):
        self.profile({"partner": mailbox.connection()})
        self.config |= {"from_connection": "partner", "from_path": None}

    def paths(self):
        return [path for (path,) in self.rows("path")]

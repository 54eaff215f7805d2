"""One commit of a repository as plain files. Its objects are kept, so that a retry finds it after a forced push."""

from __future__ import annotations

import os
import re
import subprocess
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import unquote

from dbt_smartlake.errors import ConfigError, SmartlakeError
from dbt_smartlake.storage import locks

_LOGIN = re.compile(
    r"(?P<scheme>https?://)(?P<user>[^/:]*?)(:(?P<password>[^/]*))?@(?P<host>[^/@]*)(?P<path>/.*)?", re.I
)
_HELPER = """!f() { printf 'username=%s\\npassword=%s\\n' "$SMARTLAKE_GIT_USER" "$SMARTLAKE_GIT_PASSWORD"; }; f"""
#: Git sets these for its hooks, from which a job may be started.
_OF_ANOTHER_REPOSITORY = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY", "GIT_QUARANTINE_PATH")
_FETCHED = "refs/fetched"


def check_out(url: str, secrets: list[str], branch: str | None, commit: str | None, store: str, into: str) -> str:
    """Gives the commit's hash. `commit` wins over `branch`. No message has the URL's login, or one of `secrets`."""
    git = _Git(url, secrets, Path(store))
    git.store.parent.mkdir(exist_ok=True)
    with locks.holding(git.store.with_suffix(".lock")):
        for stale in git.store.glob("refs/**/*.lock"):  # Of a fetch that was killed.
            stale.unlink()
        git.run("init", "--quiet", "--bare")
        found = _fetch_commit(git, commit) if commit else _fetch_branch(git, branch)
        git.run("update-ref", f"refs/commits/{found}", found)
    Path(into).mkdir(parents=True)
    git.environment["GIT_INDEX_FILE"] = f"{into}.index"
    git.run(f"--work-tree={into}", "read-tree", "--reset", "-u", found)
    print(f"Checked out {git.run('log', '-1', '--no-show-signature', '--format=%H: %s', found)}")
    return found


def _fetch_branch(git: _Git, branch: str | None) -> str:
    git.fetch(f"+{f'refs/heads/{branch}' if branch else 'HEAD'}:{_FETCHED}")
    return git.run("rev-parse", "--verify", f"{_FETCHED}^{{commit}}")


def _fetch_commit(git: _Git, commit: str) -> str:
    if not git.has(f"refs/commits/{commit}"):
        try:
            git.fetch(f"+{commit}:{_FETCHED}")
        except SmartlakeError:
            # Some servers hand out only what a branch leads to.
            git.fetch("--prune", "+refs/heads/*:refs/branches/*")
        if not git.has(commit):
            raise ConfigError(f"The repository has no commit {commit}. Push it, and start a new run.")
    return git.run("rev-parse", "--verify", f"{commit}^{{commit}}")


class _Git:
    def __init__(self, url: str, secrets: Sequence[str], store: Path) -> None:
        self.store, self._url, self._settings = store, url, ["gc.autoDetach=false", "maintenance.autoDetach=false"]
        self.environment = {name: value for name, value in os.environ.items() if name not in _OF_ANOTHER_REPOSITORY}
        self.environment["GIT_TERMINAL_PROMPT"] = "0"
        hidden = [*secrets, url.partition("?")[2], *re.findall(r"://[^/:]*:(.+)@", url)]
        if login := _LOGIN.fullmatch(url):
            # Git gets the login when the server asks, so it is on no command line, and no helper stores it.
            server, user, password = login["scheme"] + login["host"], login["user"], login["password"] or ""
            self._url = server + (login["path"] or "")
            self._settings += ["credential.helper=", f"credential.{server}.helper={_HELPER}"]
            self.environment |= {"SMARTLAKE_GIT_USER": unquote(user), "SMARTLAKE_GIT_PASSWORD": unquote(password)}
            hidden.append(password or user)
        hidden.append(self._url.rstrip("/"))
        self._hidden = sorted({form for each in hidden for form in (each, unquote(each)) if form}, key=len)[::-1]

    def fetch(self, *arguments: str) -> None:
        *options, refspec = arguments
        plain = ("--quiet", "--no-tags", "--no-write-fetch-head", "--no-recurse-submodules")
        try:
            self.run("fetch", *plain, *options, "--", self._url, refspec)
        except SmartlakeError as error:
            raise SmartlakeError(f"{error}\nCheck the environment's git_url, its login and the branch.") from None

    def has(self, revision: str) -> bool:
        return self._call("cat-file", "-e", f"{revision}^{{commit}}").returncode == 0

    def run(self, *arguments: str) -> str:
        done = self._call(*arguments)
        if done.returncode:
            problem = done.stderr.strip()
            for secret in self._hidden:
                problem = problem.replace(secret, "***")
            raise SmartlakeError(f"Git failed: {problem}")
        return done.stdout.strip()

    def _call(self, *arguments: str) -> subprocess.CompletedProcess[str]:
        settings = (word for setting in self._settings for word in ("-c", setting))
        line = ["git", *settings, f"--git-dir={self.store}", *arguments]
        try:
            return subprocess.run(line, env=self.environment, capture_output=True, encoding="utf-8", errors="replace")
        except FileNotFoundError:
            raise ConfigError("git is not on PATH. Install Git 2.29 or later for jobs that have a git_url.") from None

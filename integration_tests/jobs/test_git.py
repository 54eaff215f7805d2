"""Jobs that check their code out. The steps need no Spark: one lists the jobs of a file in the checkout."""

import json

import pytest

from integration_tests.support.git import Repository
from integration_tests.support.harness import Project
from integration_tests.support.jobs import QUICK, Jobs

PROJECT = {"dbt_project.yml": "name: shop\nprofile: shop\n"}
SHOW = "smartlake jobs list --jobs-file version.yml"


def version(name):
    return {"version.yml": f"jobs: {{{name}: {{execute_steps: [dbt parse]}}}}"}


def from_git(project, url, steps=(SHOW,), **keys):
    """The folder of jobs.yml holds no project."""
    (project.root / "dbt_project.yml").unlink(missing_ok=True)
    job = {"environment_id": "live", "execute_steps": list(steps)}
    return Jobs(project).define(
        {"live": {"git_url": url, **keys}},
        load=job,
        check={**job, "execute_steps": [QUICK], "job_type": "ci"},
        local=[QUICK],
    )


@pytest.fixture
def repository(tmp_path):
    return Repository(tmp_path / "repository")


def test_a_retry_has_its_runs_commit_after_a_forced_push_and_a_new_run_the_newest(project, repository, tmp_path):
    first = repository.commit(PROJECT | version("first"))
    (repository.root / "version.yml").write_text("not committed")
    waits = f"smartlake jobs list --jobs-file {tmp_path}/later.yml"
    jobs = from_git(project, repository.url, [waits, SHOW], branch="main")
    jobs.cli("run", "load", code=1)

    (repository.root / "version.yml").write_text(version("second")["version.yml"])
    repository.git("commit", "-qam", "Rewrite", "--amend")
    repository.git("reflog", "expire", "--expire=now", "--all")
    repository.git("gc", "-q", "--prune=now")
    (tmp_path / "later.yml").write_text("jobs: {}")

    assert "\nfirst " in jobs.cli("retry", 1).stdout
    assert "\nsecond " in jobs.cli("run", "load").stdout
    found = [(run["git_branch"], run["git_sha"]) for run in jobs.runs()]
    assert found == [("main", first), ("main", repository.git("rev-parse", "main"))]
    assert list((jobs.paths.state_dir / "work").iterdir()) == []


@pytest.mark.slow
def test_packages_are_installed_for_a_project_in_a_subdirectory_with_the_servers_profile(project, repository, tmp_path):
    package = Repository(tmp_path / "package")
    package.commit({"dbt_project.yml": "name: tools", "models/from_package.sql": "select 1 as id"})
    files = {**PROJECT, "packages.yml": f"packages: [{{git: '{package.url}', revision: main}}]", "profiles.yml": "{}"}
    repository.commit({f"dbt/{name}": text for name, text in files.items()})
    jobs = from_git(project, "../repository", ["dbt ls"], project_subdirectory="dbt")
    assert "tools.from_package" in jobs.cli("run", "load").stdout


@pytest.mark.slow
@pytest.mark.parametrize(
    ("keys", "options", "complaint"),
    [
        ({"branch": "mian"}, [], "couldn't find remote ref refs/heads/mian"),
        ({}, ["--commit", "a" * 40], f"has no commit {'a' * 40}"),
        ({"project_subdirectory": "dbt"}, [], "has no dbt_project.yml in dbt"),
        ({"git_url": "{{ env_var('NO_SUCH_URL') }}"}, [], "NO_SUCH_URL is not set"),
    ],
)
def test_a_checkout_that_fails_says_why_and_runs_no_step(project, repository, keys, options, complaint):
    repository.commit(PROJECT | version("first"))
    jobs = from_git(project, keys.pop("git_url", repository.url), **keys)
    assert complaint in jobs.cli("run", "load", *options, code=1).output
    assert [step["status"] for step in jobs.runs()[0]["steps"]] == ["error", "skipped"]


def test_the_repositorys_profiles_are_not_read(project, repository, monkeypatch, tmp_path):
    repository.commit(PROJECT | {"profiles.yml": (project.root / "profiles.yml").read_text()})
    (project.root / "profiles.yml").unlink()
    monkeypatch.setenv("HOME", str(tmp_path))
    assert "Put one beside jobs.yml" in from_git(project, repository.url).cli("run", "load", code=1).output


@pytest.mark.slow
def test_a_login_in_the_url_reaches_the_git_server_and_nothing_else(project, repository, monkeypatch):
    repository.commit(PROJECT | version("first"))
    commit = repository.commit(version("proposed"), "proposal")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("GIT_PASSWORD", "s3cret%40word")
    with repository.served("deploy:s3cret@word") as address:
        jobs = from_git(project, f"http://deploy:{{{{ env_var('GIT_PASSWORD') }}}}@{address}/.git")
        shown = [jobs.cli("run", "load", "--commit", commit).output]
        for url in (
            f"deploy:s3cret-wrong@{address}/.git",
            f"s3cret@{address}/.git?key=s3cret",
            f"a:s3cret/b@{address}",
        ):
            shown.append(from_git(project, f"http://{url}").cli("run", "load", code=1).output)
    assert "\nproposed " in shown[0]
    assert "Authentication failed" in shown[1]
    with jobs.serve() as server:
        shown += [server.page(path) for path in ("/", "/runs/2")]
        paths = ("/environments", "/jobs", "/runs?include_related=run_steps,job")
        shown += [json.dumps(server.api("GET", path)) for path in paths]
    shown += [str(file.read_bytes()) for file in jobs.paths.state_dir.rglob("*") if file.is_file()]
    assert [text for text in shown if "s3cret" in text] == []


class TestThroughTheApi:
    @pytest.fixture(scope="class")
    @classmethod
    def served(cls, lake, tmp_path_factory):
        repository = Repository(tmp_path_factory.mktemp("repository"))
        repository.commit(PROJECT | version("first"))
        jobs = from_git(Project(tmp_path_factory.mktemp("jobs"), lake), repository.url, linked_id=40, target="dev")
        jobs.commit, jobs.runner = repository.commit(version("proposed"), "fix/it"), jobs.token("pipeline", "run")
        with jobs.serve() as server:
            yield jobs, server

    def test_a_ci_run_has_the_commit_that_was_sent_and_a_schema_that_nobody_chose(self, served):
        jobs, server = served
        body = {"git_sha": jobs.commit.upper(), "github_pull_request_id": 7, "schema_override": "shop"}
        number = server.wait_for(server.trigger("check", jobs.runner, **body), 10)["id"]
        run = server.api("GET", f"/runs/{number}?include_related=run_steps")["data"]
        assert (run["git_sha"], run["environment_id"], run["trigger"]["started_by"]) == (jobs.commit, 40, "pipeline")
        assert run["trigger"]["schema_override"].startswith(f"ci_{number}_")
        assert f"Checked out {jobs.commit}" in run["run_steps"][0]["logs"]
        assert run["run_steps"][3]["name"] == f"Invoke smartlake with `{QUICK}`"

    def test_only_an_admin_chooses_the_code_of_another_job(self, served):
        jobs, server = served
        server.api("POST", "/jobs/load/run", 403, jobs.runner, json={"git_branch": "fix/it"})
        assert server.wait_for(server.trigger("load", git_branch="fix/it"), 10)["git_sha"] == jobs.commit

    def test_environments_are_listed_with_their_jobs(self, served):
        names = lambda path: [each["name"] for each in served[1].api("GET", path)["data"]]
        assert names("/environments") == ["default", "live"]
        assert (sorted(names("/jobs?environment_id=40")), names("/jobs?environment_id=1")) == (
            ["check", "load"],
            ["local"],
        )

    @pytest.mark.parametrize(
        ("job", "body", "complaint"),
        [
            *(("check", {"git_sha": each}, "git_sha") for each in ("--all", "abc1234", "main", "", "a" * 40 + "\n", 7)),
            *(("check", {"git_branch": each}, "git_branch") for each in ("-x", "a:b", "a b", "a..b", "*", "a@{1}", "")),
            ("check", {"commit": "a" * 40}, "Name the code by git_sha"),
            ("check", {"github_pull_request_id": 7}, "Send its git_sha"),
            ("check", {"steps_override": ["smartlake erase people"]}, "not for a CI job"),
            ("load", {"steps_override": ["smartlake stream start live"]}, "outlive"),
            ("local", {"git_sha": "a" * 40}, "as it is on disk"),
        ],
    )
    def test_a_bad_request_starts_nothing(self, served, job, body, complaint):
        jobs, server = served
        before = len(jobs.runs())
        assert complaint in server.api("POST", f"/jobs/{job}/run", 400, json=body)["status"]["user_message"]
        assert len(jobs.runs()) == before

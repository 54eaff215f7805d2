"""Which files a path names, the keys of file models, and the code that goes to executors."""

import os
import subprocess
import sys
import uuid
from contextlib import closing

import fsspec
import pytest

from dbt_smartlake.config.base import pick_config
from dbt_smartlake.config.profile import Profile
from dbt_smartlake.errors import ConfigError
from dbt_smartlake.materializations.registry import config_classes
from dbt_smartlake.storage.file_store import StorageError, redacted
from dbt_smartlake.storage.filesystems import storage_options
from dbt_smartlake.storage.globs import Pattern, is_own, location_of, open_place, walk
from dbt_smartlake.storage.hive_folder import HiveFolder
from integration_tests.support.file_moves import put
from integration_tests.support.object_store import BUCKET, ObjectStore

NAMES = ["a.csv", "b.txt", "day=1/c.csv", "day=1/deep/d.csv", "_k=1/e.csv"]


def listed(root, path):
    profile = Profile(project_root=root, schema="shop")
    pattern = Pattern.of(profile, path, None)
    place = open_place(profile, pattern.location, None, "from_path", print)
    return sorted(name for name, _ in walk(place, pattern, lambda folder, names: None))


@pytest.mark.parametrize(
    ("path", "names"),
    [
        ("in", NAMES),
        ("./in/", NAMES),
        ("in/*.csv", ["a.csv"]),
        ("in/**/*.csv", ["a.csv", "day=1/c.csv", "day=1/deep/d.csv", "_k=1/e.csv"]),
        ("in/day=?", ["day=1/c.csv", "day=1/deep/d.csv"]),
        ("i[mn]/*.txt", ["in/b.txt"]),
    ],
)
def test_what_a_path_names(tmp_path, path, names):
    root = tmp_path / "a [project]"
    put(root / "in", dict.fromkeys([*NAMES, ".a.csv", "_SUCCESS", "_tmp/f.csv", "g.csv.filepart"], "x"))
    (root / "in/loop").symlink_to(root / "in")
    (root / "in/broken.csv").symlink_to(root / "nowhere")
    os.mkfifo(root / "in/pipe.csv")
    assert listed(root, path) == sorted(names)


def test_unfinished_uploads_are_left_out_unless_the_path_asks_for_them(tmp_path):
    put(tmp_path / "in", dict.fromkeys(["a.csv", "b.csv.part", "c.TMP", "d.partial", "e.tmp/f.csv"], "x"))
    assert listed(tmp_path, "in") == listed(tmp_path, "in/*") == ["a.csv"]
    assert listed(tmp_path, "in/*.part") == ["b.csv.part"]


def test_a_name_cannot_lead_out_of_the_target(tmp_path):
    put(tmp_path / "in", {"a\\..\\..\\b.csv": "x"})
    with pytest.raises(StorageError, match="would lead out of the target folder"):
        listed(tmp_path, "in")
    bucket = f"memory://{uuid.uuid4().hex}"
    fsspec.filesystem("memory").pipe({f"{bucket}/../../b.csv": b"x", f"{bucket}/a.csv": b"x"})
    assert listed(tmp_path, bucket) == ["a.csv"]


def test_which_folders_a_pattern_reads():
    folders = ["/", "/in", "/in/a", "/in/a/x", "/in/b", "/in/_a", "/inn"]
    reached = lambda *steps: [folder for folder in folders if Pattern("/in", steps).reaches(folder)]
    assert reached() == ["/", "/in", "/in/a", "/in/a/x", "/in/b"]
    assert reached("*.csv") == ["/", "/in"]
    assert reached("[a]", "*.csv") == ["/", "/in", "/in/a"]


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"from_path": None}, "set from_path, from_connection or both"),
        ({"execution_mode": "change_feed"}, "works on rows"),
        ({"execution_mode": {"type": "watermark", "compare_column": "id"}}, "works on rows"),
        ({"execution_mode": {"type": "dated_extracts", "extract_time": "day"}}, "works on rows"),
        ({"execution_mode": {"type": "new_files", "archive": "c"}, "delete_data_after_read": True}, "Keep one"),
        ({"replace_suffix": {".csv": "/../../x"}}, "cannot hold a slash"),
        ({"parallelism": 0}, "parallelism"),
    ],
)
def test_wrong_config(config, message):
    with pytest.raises(ConfigError, match=message):
        pick_config(config_classes()["file_transfer"], {"from_path": "a", "to_path": "b", **config})


def test_a_drivers_error_loses_its_secrets():
    options = {"key": "AKIA1", "client_kwargs": {"aws_session_token": "t0ken", "region_name": "eu"}}
    assert redacted("AKIA1 with t0ken in eu", options) == "***** with ***** in eu"


def test_an_executor_needs_nothing_of_this_package(tmp_path):
    from pyspark import cloudpickle

    from dbt_smartlake.materializations.file_transform import worker

    put(tmp_path, {"in": "abc"})
    upper = lambda source, target: target.write(source.read().upper())
    task = cloudpickle.dumps(worker.task(upper, [[str(tmp_path / "in")]], None, None, str(tmp_path / "out")))
    script = "import pickle, sys; sys.modules.update(dbt_smartlake=None, fsspec=None); pickle.load(sys.stdin.buffer)(0)"
    subprocess.run([sys.executable, "-c", script], input=task, check=True)
    assert [path.read_text() for path in tmp_path.glob("out*")] == ["ABC"]


def test_a_targets_own_folders(tmp_path):
    profile = Profile(project_root=tmp_path / "shop", schema="s", path="../lake", own_paths=["s3a://bucket/dev/"])
    (tmp_path / "shop").mkdir()
    (tmp_path / "shop/shared").symlink_to(tmp_path)
    own = ["landing", "../lake/in", "s3a://bucket/dev", "s3a://bucket/dev/in"]
    others = ["../shop2", "shared/in", "s3a://bucket/dev2", "s3a://bucket/dev/../prod"]
    assert [path for path in own + others if is_own(profile, location_of(profile, path, None))] == own


@pytest.fixture(params=["memory", pytest.param("s3", marks=pytest.mark.slow)])
def bucket(request, tmp_path):
    if request.param == "memory":
        yield fsspec.filesystem("memory"), f"/{uuid.uuid4().hex}"
        return
    with closing(ObjectStore(tmp_path)) as server:
        server.start()
        yield server.files, f"{BUCKET}/sales"


def test_an_object_stores_trash_keeps_a_file_until_it_expires(bucket):
    store, root = bucket
    store.pipe_file(f"{root}/day=1/a.csv", b"1")
    store.pipe_file(f"{root}/day=1/[b].csv", b"2")
    folder = HiveFolder(store, root, 1)
    folder.delete(folder.leaves)
    HiveFolder(store, root, 1).empty_trash()
    kept = {path.removeprefix(folder.trash): store.cat_file(path) for path in store.find(root)}
    assert kept == {"/day=1/.a.csv.deleted": b"1", "/day=1/.[b].csv.deleted": b"2"}
    HiveFolder(store, root, 0).empty_trash()
    assert [path for path in store.find(root) if store.isfile(path)] == []


def test_a_bucket_is_reached_with_its_connections_login_where_none_is_named(tmp_path):
    prefixes = {"all": "s3a://a", "in": "s3a://a/in/", "x": "s3a://b/x", "y": "s3a://b/y", "c": "s3a://c/x"}
    connections = {name: {"path_prefix": prefix, "storage_options": {"key": name}} for name, prefix in prefixes.items()}
    profile = Profile(project_root=tmp_path, schema="shop", connections=connections)
    keys = {"s3a://a/in": "in", "s3a://a/inn": "all", "s3a://c/y": "c", "s3a://aa/in": None, "s3://a/in": None}
    assert {place: storage_options(profile, place, None).get("key") for place in keys} == keys
    assert storage_options(profile, "s3a://a/in", "all") == {"key": "all"}
    with pytest.raises(ConfigError, match="x and y log in to the bucket b differently"):
        storage_options(profile, "s3a://b/z", None)

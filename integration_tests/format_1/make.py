"""Makes `shop.tar.xz`: a project whose lake holds every materialization and execution mode after two days of loads.

The archive stands for what users have stored, so it is never made again with newer code. Commit 71c900a made it:

    PYTHONPATH=$RELEASE:$RELEASE/adapter python integration_tests/format_1/make.py

Arguments name single steps, to run them one at a time. In the archive, the second day's job failed at one stream
and was finished with `smartlake jobs retry`.
"""

from __future__ import annotations

import os
import re
import socket
import subprocess
import sys
import tarfile
from collections.abc import Callable, Iterator
from datetime import datetime, timezone
from pathlib import Path

import yaml

ARCHIVE = Path(__file__).with_name("shop.tar.xz")
#: The catalog and the logs hold absolute paths, so it is made in a folder that says nothing about the machine.
ROOT = Path("/tmp/format-1/shop")

PEOPLE = {1: "1,a\n2,a\n3,a", 2: "1,b\n2,a\n4,a", 3: "1,c\n3,c\n4,a"}
#: The event of January 20 repeats its key's value, so it makes no version until the late one of January 15 comes.
EVENTS = {1: "1,a,2023-01-10\n2,a,2023-01-10", 2: "1,a,2023-01-20\n2,b,2023-01-20", 3: "1,b,2023-01-15"}
#: So many files on the first day that their list outgrows the marker.
CLICKS = {1: range(80), 2: range(80, 82), 3: range(82, 84)}

_APPEND = "'copy', save_mode='append'"
_KEYED = "unique_key='id'"
_MODELS = {
    "overwritten": ("'copy', save_mode='overwrite', execution_mode='process_all', skip_unchanged=true", "crm.people"),
    "appended": (_APPEND, "crm.people"),
    "merged": (
        f"'copy', save_mode='merge', {_KEYED}, tblproperties={{'delta.enableChangeDataFeed': true}}",
        "crm.people",
    ),
    "named": (
        "'copy', save_mode='overwrite', partition_by='day', execution_mode='fail_if_no_partition_values'",
        "raw.readings",
    ),
    "from_drop": (f"{_APPEND}, delete_data_after_read=true", "crm.drop"),
    "from_inbox": (f"{_APPEND}, delete_data_after_read=true", "raw.inbox"),
    "new_clicks": (f"{_APPEND}, execution_mode='new_files'", "crm.clicks"),
    "by_folder": (f"{_APPEND}, execution_mode={{'type': 'partition_diff', 'max_partitions': 1}}", "crm.sales"),
    "by_partition": (f"{_APPEND}, partition_by='day', execution_mode='partition_diff'", "raw.readings"),
    "by_watermark": (f"{_APPEND}, execution_mode={{'type': 'watermark', 'compare_column': 'day'}}", "raw.readings"),
    "by_function": (f"{_APPEND}, execution_mode={{'type': 'custom', 'function': 'picking.next_day'}}", "raw.readings"),
    "by_extract": (f"{_APPEND}, execution_mode={{'type': 'dated_extracts', 'extract_time': 'day'}}", "raw.readings"),
    "latest": (f"'deduplicate', {_KEYED}", "crm.people"),
    "history": (f"'historize', {_KEYED}", "crm.people"),
    "from_extracts": (
        f"'historize', {_KEYED}, "
        "execution_mode={'type': 'dated_extracts', 'extract_time': {'file_name': '[0-9]{4}-[0-9]{2}-[0-9]{2}'}}",
        "crm.extracts",
    ),
    "from_feed": (f"'historize', {_KEYED}, execution_mode='change_feed'", "merged"),
    "from_events": (
        f"'historize', {_KEYED}, change_time='at', execution_mode={{'type': 'new_files', 'archive': 'archive'}}",
        "crm.events",
    ),
    "mirror": (f"'stream', {_KEYED}", "merged"),
    "streamed_orders": ("'stream'", "crm.orders"),
    "trimmed": ("'truncate', truncate_partitions={'kind': ['old']}", "own.stock"),
    "sent": ("'file_transfer', from_path='orders', to_path='sent'", None),
    "plain_table": ("'table'", "crm.people"),
    "plain_view": ("'view'", "merged"),
}
_FILES = {
    "dbt_project.yml": "name: shop\nprofile: shop\n",
    "seeds/days.csv": "day\n",
    "models/increments.sql": """{{ config(materialized='incremental', incremental_strategy='append') }}
select * from {{ source('raw', 'readings') }}
{% if is_incremental() %} where day > (select max(day) from {{ this }}) {% endif %}
""",
    "snapshots/people_snapshot.sql": """{% snapshot people_snapshot %}
{{ config(unique_key='id', strategy='check', check_cols=['v'], hard_deletes='invalidate') }}
select * from {{ source('crm', 'people') }}
{% endsnapshot %}
""",
    "models/shouted.py": """def model(dbt, session):
    dbt.config(materialized="file_transform", from_path="orders", to_path="shouted")
    return lambda source, target: target.write(source.read().upper())
""",
    "models/split.py": """def model(dbt, session):
    dbt.config(
        materialized="transform",
        execution_mode={"type": "watermark", "compare_column": "id"},
        outputs={"odd": {"save_mode": "append"}, "even": {"save_mode": "append"}},
    )
    orders = dbt.source("crm", "orders")
    return {"odd": orders.where("id % 2 = 1"), "even": orders.where("id % 2 = 0")}
""",
    "python/picking.py": """def next_day(context):
    day = (context.state or 0) + 1
    return {"filter": f"day(day) = {day}", "state": day}
""",
    "jobs.yml": """jobs:
  daily: {execute_steps: [dbt build --exclude named]}
  broken: {execute_steps: [smartlake no-such-command]}
  quick: {execute_steps: [smartlake --version]}
""",
}
#: Logs, locks, the engine's token and what dbt compiles.
_LEFT_OUT = re.compile(
    r"(^|/)(target|parsed|logs|engine|locks|__pycache__|dbt\.log|derby\.log|\.user\.yml|.*\.(lock|lck))$"
)


def deliver(root: Path, day: int, sql: Callable[[str], object]) -> None:
    """The input of January `day`, 2024."""
    date, ids = f"2024-01-0{day}", (2 * day - 1, 2 * day)
    files = {
        "people/all.csv": f"id,v\n{PEOPLE[day]}",
        f"extracts/{date}.csv": f"id,v\n{PEOPLE[day]}",
        f"events/{day}.csv": f"id,v,at\n{EVENTS[day]}",
        f"orders/{day}.csv": "id\n{}\n{}".format(*ids),
        f"drop/{day}.csv": f"id\n{day}",
        "seeds/days.csv": "\n".join(["day", *map(str, range(1, day + 1))]),
        **{f"sales/batch={batch}/part.csv": f"id\n{batch}" for batch in ids},
        **{f"clicks/{click:03}.csv": f"id\n{click}" for click in CLICKS[day]},
    }
    time = datetime(2024, 1, day, tzinfo=timezone.utc).timestamp()
    for name, text in files.items():
        os.utime(_write(root / name, f"{text}\n"), (time, time))
    sql(f"insert into raw.readings values ({ids[0]}, date '{date}'), ({ids[1]}, date '{date}')")
    sql(f"insert into raw.inbox values ({day}, date '{date}')")
    sql(f"insert into shop.stock values ({day}, 'old'), ({day}, 'new')")


def project() -> None:
    ROOT.mkdir(parents=True)
    for name, text in _FILES.items():
        _write(ROOT / name, text)
    for name, (config, source) in _MODELS.items():
        read = source and ("source('{}', '{}')".format(*source.split(".")) if "." in source else f"ref('{source}')")
        query = f"select * from {{{{ {read} }}}}\n" if read else ""
        _write(ROOT / "models" / f"{name}.sql", f"{{{{ config(materialized={config}) }}}}\n{query}")
    folders = [
        {
            "name": name,
            "external": {"location": name, "file_format": "csv"},
            "columns": [{"name": "id", "data_type": "int"}],
        }
        for name in ("people", "extracts", "events", "orders", "drop", "sales", "clicks")
    ]
    sources = [
        {"name": "crm", "tables": folders},
        {"name": "raw", "tables": [{"name": "readings"}, {"name": "inbox"}]},
        {"name": "own", "schema": "shop", "tables": [{"name": "stock"}]},
    ]
    _write(ROOT / "models" / "sources.yml", yaml.safe_dump({"sources": sources}))
    _profile(read_only_sources=False)
    for schema in ("raw", "shop"):
        _sql(f"create schema {schema} location '{ROOT}/lake/{schema}'")
    for table in ("readings", "inbox"):
        _sql(f"create table raw.{table} (id int, day date) using delta partitioned by (day)")
    _sql("create table shop.stock (id int, kind string) using delta partitioned by (kind)")


def first_day() -> None:
    _load(1)


def backups() -> None:
    _run("smartlake", "backup", "history", "new_clicks")


def second_day() -> None:
    # The input that is to be removed stays, so the markers list loaded files that are still there.
    _profile(read_only_sources=True)
    _load(2)
    _profile(read_only_sources=False)


def pause() -> None:
    _run("smartlake", "pause", "latest", "--reason", "stocktaking")
    _run("smartlake", "jobs", "run", "broken", code=1)


def pack() -> None:
    _run("smartlake", "engine", "stop")
    kept = [path for path in sorted(ROOT.rglob("*")) if not _is_left_out(path)]
    places = (sys.prefix, sys.base_prefix + "/lib", f"{Path.home()}/", ARCHIVE.parents[2], *sys.path[1:3])
    host = rf"[\s\"'/@=]{re.escape(socket.gethostname())}[\s\"'/:.]"
    private = re.compile("|".join([host, *(re.escape(str(place)) for place in places)]).encode())
    for path in filter(Path.is_file, kept):
        if found := next(filter(None, map(private.search, _contents(path))), None):
            sys.exit(f"{path} names this machine: {found[0]!r}")
    with tarfile.open(ARCHIVE, "w:xz") as archive:
        for path in kept:
            archive.add(path, str(path.relative_to(ROOT.parent)), recursive=False, filter=_without_owner)


def _load(day: int) -> None:
    deliver(ROOT, day, _sql)
    date = f"2024-01-0{day}"
    _run("smartlake", "jobs", "run", "daily", "--reference-timestamp", date)
    _run("dbt", "run", "-s", "named", "--vars", f"{{reference_timestamp: '{date}', partition_values: [day: '{date}']}}")


def _profile(read_only_sources: bool) -> None:
    target = {
        "type": "smartlake",
        "schema": "shop",
        "path": "lake",
        "threads": 2,
        "read_only_sources": read_only_sources,
        # As tables of more than a few rows have them.
        "spark_conf": {"spark.databricks.delta.merge.deletionVectors.persistent": "true"},
    }
    _write(ROOT / "profiles.yml", yaml.safe_dump({"shop": {"target": "prod", "outputs": {"prod": target}}}))


def _is_left_out(path: Path) -> bool:
    name = path.relative_to(ROOT)
    return any(_LEFT_OUT.search(str(each)) for each in (name, *name.parents))


def _contents(path: Path) -> Iterator[bytes]:
    """Parquet is compressed, and Derby may hold text in two bytes a character."""
    import pyarrow.parquet

    yield path.read_bytes().replace(b"\0", b"")
    if path.suffix == ".parquet":
        yield str(pyarrow.parquet.ParquetFile(path).read().to_pylist()).encode()


def _without_owner(member: tarfile.TarInfo) -> tarfile.TarInfo:
    member.uid, member.gid, member.uname, member.gname = 0, 0, "", ""
    return member


def _write(path: Path, text: str) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def _sql(statement: str) -> None:
    _run("smartlake", "sql", "--yes", statement)


def _run(program: str, *arguments: str, code: int = 0) -> None:
    ended = subprocess.run([Path(sys.executable).with_name(program), *arguments], cwd=ROOT, check=False)
    if ended.returncode != code:
        sys.exit(f"{program} {' '.join(arguments)} exited with {ended.returncode}.")


if __name__ == "__main__":
    os.environ |= {"DO_NOT_TRACK": "1", "SPARK_LOCAL_IP": "127.0.0.1"}
    steps = {step.__name__: step for step in (project, first_day, backups, second_day, pause, pack)}
    for name in sys.argv[1:] or steps:
        steps[name]()

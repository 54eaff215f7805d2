"""Which statements a CI run may send. `ci_7_ab` is its schema."""

import pytest

from dbt_smartlake.errors import SmartlakeError
from dbt_smartlake.sql.confinement import check_confined, code_of_its_own

WRITES = """
insert into {} select * from shop.a
/* a note */ INSERT OVERWRITE TABLE {} values (1);
update {} set a = 1
delete from {} where id in (select id from ci_7_ab.a)
merge with schema evolution into {} t using shop.a s on t.id = s.id when matched then delete
with a as (select 1) insert into {} select * from a
with a as (select 1) merge into {} using a on true when matched then delete
from shop.a insert into ci_7_ab.b select * insert into {} select *
create or replace table {} using delta tblproperties ('a' = 'path') as select location from shop.a
create table if not exists {} shallow clone shop.a
create or replace view {} as select 1
create or replace function {}() returns int return 1
replace table {} as select 1
alter table {} add column a int
alter table ci_7_ab.a rename to {}
drop table if exists {}
drop view {}
truncate table {}
comment on table {} is 'a'
optimize {}
vacuum {} retain 0 hours
restore table {} to version as of 1
analyze table {} compute statistics
convert to delta {}
""".strip().split("\n")
INSIDE = ("ci_7_ab.t", "`CI_7_AB_marts`.`t`", "main.ci_7_ab__smartlake.t", "delta.`/lake/ci_7_ab/t`")
OUTSIDE = ("shop.t", "t", "ci_7_abc.t", "ci_7_ab.shop.t", "shop.ci_7_ab", "delta.`/lake/ci_7_ab/../shop/t`", "table.t")


@pytest.mark.parametrize("statement", WRITES)
def test_a_write_goes_through_only_to_the_runs_own_tables(statement):
    for name in INSIDE:
        check_confined(statement.format(name), "ci_7_ab")
    for name in (*OUTSIDE, "identifier('shop.t')"):
        with pytest.raises(SmartlakeError, match="changes only its own schemas"):
            check_confined(statement.format(name), "ci_7_ab")


@pytest.mark.parametrize(
    "statement",
    [
        "select 'drop table shop.a', update from shop.a",
        "with a as (select 1) select * from a",
        "(select 1)",
        "describe history shop.a",
        "set spark.sql.ansi.enabled = false",
        "create or replace temporary view a as select 1",
        "drop table if exists `a__dbt_tmp`",
        "create schema if not exists `ci_7_ab` location '/lake/ci_7_ab'",
        "create table ci_7_ab.a (location string) location 's3a://lake/ci_7_ab.db/a'",
        "drop schema main.ci_7_ab_marts cascade",
        "create table ci_7_ab__smartlake.cut__folder (id int) using csv location '/landing'",
        "-- nothing",
    ],
)
def test_what_changes_nothing_else_goes_through(statement):
    assert check_confined(statement, "ci_7_ab") is None


@pytest.mark.parametrize(
    "statement",
    [
        "drop schema shop cascade",
        "drop database ci_7_ab.shop",
        "create schema ci_7_ab_x location '/lake/shop'",
        "create table ci_7_ab.a location '/lake/shop/a'",
        'alter table ci_7_ab.a set location "/lake/shop/a"',
        "create table ci_7_ab.a using parquet options (header 'true', PATH '/landing')",
        "create table ci_7_ab.a using jdbc options (url = 'jdbc:postgresql://localhost/erp')",
        "insert overwrite directory '/landing' using csv select 1",
        "load data inpath '/landing' into table ci_7_ab.a",
        "insert overwrite ci_7_ab__smartlake.cut__folder values (1)",
        "create table ci_7_ab__smartlake.cut__folder using csv location '/landing' as select 1",
        "vacuum '/lake/shop/a'",
        "execute immediate 'drop table shop.a'",
        "begin drop table shop.a; end",
        "with a as (select 'open) insert into shop.a select 1",
    ],
)
def test_other_ways_out_are_refused(statement):
    with pytest.raises(SmartlakeError, match="changes only its own schemas"):
        check_confined(statement, "ci_7_ab")


def test_sql_that_runs_a_program_or_java_is_told_from_its_namesakes():
    runs = [
        "select transform(a) using 'cat' from shop.a",
        "select TRY_REFLECT('some.Class', 'method')",
        "select `java_method`('java.util.UUID' 'x', 'method')",
        "create temporary function f as 'some.Class' using jar '/jars/a.jar'",
    ]
    harmless = [
        "select transform(a, x -> x), reflect from a join b using (id)",
        "select reflect('java.util.UUID', 'randomUUID')",
        "create table ci_7_ab.a using delta location '/lake/ci_7_ab/a'",
    ]
    assert [each for each in runs + harmless if code_of_its_own(each)] == runs

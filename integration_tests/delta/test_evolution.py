"""A table's schema follows its model's as far as the config allows, and never at the cost of data."""

from decimal import Decimal
from types import SimpleNamespace

import pytest
from pyspark.sql import types as T

from dbt_smartlake.config.materializations.common import TableConfig
from dbt_smartlake.delta.schema.evolution import common_type, plan_schema
from dbt_smartlake.delta.schema.types import ddl
from dbt_smartlake.errors import ValidationFailed
from integration_tests.support.loads import APR, FEB, JAN, MAR, Loads, counts


@pytest.fixture
def history(lake):
    return Loads(lake, "historize", unique_key="id", allow_schema_evolution=True)


INT, LONG, TEXT = T.IntegerType(), T.LongType(), T.StringType()


def struct(**columns):
    return T.StructType([T.StructField(name, kind) for name, kind in columns.items()])


def plan(stored, incoming, allowed=True, **config):
    return plan_schema(stored, incoming, TableConfig(allow_schema_evolution=allowed, **config))


@pytest.mark.parametrize(
    ("incoming", "allowed", "message"),
    [
        (struct(id=INT, v=LONG, w=INT), False, r"differ from the table's: w \(int\) is new.*\n.*additions"),
        (struct(id=INT), "additions", r"v \(bigint\) is missing.*\n.*allow_schema_evolution: true"),
        (struct(id=LONG, v=LONG), "additions", "id is int in the table and bigint in the model"),
        (struct(id=INT, v=TEXT), True, "v is bigint in the table and string in the model.*\n.*could lose data"),
        (struct(id=INT, v=LONG, w=T.NullType()), True, "Column w is only NULL"),
        (struct(id=INT, v=LONG, V=LONG), True, "two columns named V"),
        (struct(), True, "has no columns"),
    ],
)
def test_a_change_that_is_not_allowed_or_cannot_be_stored_is_named(incoming, allowed, message):
    with pytest.raises(ValidationFailed, match=message):
        plan(struct(id=INT, v=LONG), incoming, allowed)


def test_a_first_load_cannot_store_a_column_without_a_type():
    with pytest.raises(ValidationFailed, match="Column v is only NULL"):
        plan(None, struct(id=INT, v=T.NullType()))


def test_order_letter_case_and_untyped_nulls_are_no_change():
    stored = struct(id=INT, v=TEXT)
    assert plan(stored, struct(v=T.NullType(), ID=INT), allowed=False).final == stored


def test_a_new_column_goes_last():
    found = plan(struct(id=INT), struct(w=TEXT, id=INT), "additions")
    assert (found.final.names, found.added) == (["id", "w"], [(("w",), TEXT)])


def test_a_missing_column_stays():
    found = plan(struct(id=INT, v=TEXT), struct(id=INT))
    assert (found.final.names, found.dropped) == (["id", "v"], [])


def test_a_missing_column_is_dropped_after_the_write_where_the_model_asks():
    found = plan(struct(id=INT, v=TEXT), struct(id=INT), ignore_old_deleted_columns=True)
    assert (found.written.names, found.final.names, found.dropped) == (["id", "v"], ["id"], [("v",)])


def test_fields_inside_arrays_and_maps_change_by_their_path():
    def nested(item):
        return struct(a=T.ArrayType(item), m=T.MapType(TEXT, item))

    found = plan(nested(struct(x=INT, y=TEXT)), nested(struct(z=INT, x=LONG)), ignore_old_deleted_nested_columns=True)
    assert found.final == nested(struct(x=LONG, z=INT))
    assert found.dropped == [("a", "element", "y"), ("m", "value", "y")]


@pytest.mark.parametrize(
    ("stored", "incoming", "common"),
    [
        (INT, LONG, LONG),
        (LONG, T.ByteType(), LONG),
        (T.FloatType(), T.DoubleType(), T.DoubleType()),
        (T.FloatType(), INT, T.DoubleType()),
        (LONG, T.DoubleType(), None),
        (T.DecimalType(2, 1), T.DecimalType(5, 2), T.DecimalType(5, 2)),
        (INT, T.DecimalType(3, 2), T.DecimalType(12, 2)),
        (T.DecimalType(38, 0), T.DecimalType(2, 1), None),
        (T.DateType(), T.TimestampNTZType(), T.TimestampNTZType()),
        (T.DateType(), T.TimestampType(), None),
    ],
)
def test_a_type_widens_only_to_one_that_holds_both_exactly(stored, incoming, common):
    assert common_type(stored, incoming) == common


class TestAHistoryThatEvolves:
    @pytest.fixture(scope="class")
    @classmethod
    def story(cls, lake):
        """February adds a column and widens three. March has the narrow types again, and lacks that column."""
        history = Loads(lake, "historize", unique_key="id", allow_schema_evolution=True)
        history.load(JAN, "select id, 5 v, 1.5BD d, float(0.5) f from values (1), (2) t(id)")
        same = "5L, 1.50BD, 0.5D"
        wide = f"values (null, 1, {same}), (7, 2, {same}), (null, 3, 3000000000L, 123.45BD, 0.1D) t(w, ID, v, d, f)"
        story = SimpleNamespace(history=history, second=history.load(FEB, f"select * from {wide}"))
        story.third = history.load(MAR, "select id, 5Y v, 1.5BD d, float(0.5) f from values (1), (2) t(id)")
        return story

    def test_a_wider_type_or_a_new_null_makes_no_version(self, story):
        assert (counts(story.second), counts(story.third)) == ((1, 1, 0), (0, 1, 1))

    def test_a_column_that_comes_and_goes_is_null_meanwhile(self, story):
        assert story.history.versions(2, "w") == [(None, JAN, FEB), (7, FEB, MAR), (None, MAR, None)]

    def test_types_do_not_narrow_again(self, story):
        assert story.history.versions(3, "v, d, f") == [(3000000000, Decimal("123.45"), 0.1, FEB, MAR)]


@pytest.mark.slow
def test_a_load_that_is_not_the_newest_adds_no_column(history):
    history.load(JAN, [(1, "a")])
    with history.refused("not after the newest load"):
        history.load(JAN, [(None, 1, "a")], "w int, ID int, v string")


@pytest.mark.slow
def test_dropping_a_column_makes_no_version_and_keeps_the_progress(history):
    history.load(APR, [(1, "a", None)], "id int, v string, w int")
    assert counts(history.load(APR, [(1, "a")], ignore_old_deleted_columns=True)) == (0, 0, 0)
    assert history.table().schema.names == ["id", "v", "valid_from", "valid_to"]
    assert history.table().metadata.loaded_until == APR


@pytest.mark.slow
def test_nested_fields_go_by_name(history):
    many = ", ".join(f"'f{at}', {at}" for at in range(60))

    def extract(inner):
        item = f"named_struct({inner})"
        return f"select id, named_struct({many}, 'n', {item}) s, array({item}) a, map('k', {item}) m from range(2)"

    history.load(JAN, extract("'x', 1, 'y', 'p'"))
    added = extract("'new one', if(id = 1, 7, null), 'y', 'p', 'x', 1")
    assert counts(history.load(FEB, added, allow_schema_evolution="additions")) == (0, 1, 0)
    without_y = extract("'new one', if(id = 1, 7, null), 'x', 1L")
    assert counts(history.load(MAR, without_y)) == (0, 2, 0)
    assert history.sql("select s.n, s.f59, a[0].y, m.k.x from {this} where id = 1 order by valid_from") == [
        ({"x": 1, "y": "p", "new one": None}, 59, "p", 1),
        ({"x": 1, "y": "p", "new one": 7}, 59, "p", 1),
        ({"x": 1, "y": None, "new one": 7}, 59, None, 1),
    ]
    last = extract("'new one', if(id = 1, 8, null), 'x', 1L")
    assert counts(history.load(APR, last, ignore_old_deleted_nested_columns=True)) == (0, 1, 0)
    schema = history.table().schema
    assert ddl(schema["a"].dataType) == "array<struct<`x`: bigint, `new one`: int>>"
    assert ddl(schema["m"].dataType) == "map<string, struct<`x`: bigint, `new one`: int>>"
    assert len(schema["s"].dataType) == 61


@pytest.mark.slow
def test_any_column_name_works(history):
    names = "`order` int, `unit price` int, `a.b` string, `größe` int, `key` int, `new` int, `b``q'` int, `state` int"
    history.config["unique_key"] = "order"
    history.load(JAN, [(1, 2, "x", 3, 4, 5, 6, 7)], names)
    history.load(FEB, [(1, 2, "x", 3, 4, 5, 6, 7, 9)], f"{names}, `net-sum` int", merge_predicate="state = 7")
    assert history.table().schema.names == [
        *("order", "unit price", "a.b", "größe", "key", "new", "b`q'", "state", "net-sum", "valid_from", "valid_to")
    ]
    assert history.rows() == [(1, 2, "x", 3, 4, 5, 6, 7, None, JAN, FEB), (1, 2, "x", 3, 4, 5, 6, 7, 9, FEB, None)]


@pytest.mark.slow
def test_a_table_with_mapped_columns_is_created_and_rebuilt_with_its_change_feed(lake):
    history = Loads(lake, "historize", unique_key="id", keep_corrections=True, allow_full_refresh=True)
    for time, name, rebuilds in ((JAN, "first name", False), (FEB, "last name", True)):
        history.load(time, f"select 1 as id, 'a' as `{name}`", run={"full_refresh": rebuilds})
        assert history.rows(f"`{name}`") == [("a",)]
        assert history.table().properties["delta.enableChangeDataFeed"] == "true"

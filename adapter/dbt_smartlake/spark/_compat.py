"""Every use of a private name of pyspark, with what the public one lacks. `dbt parse` imports this, but not pyspark."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pyarrow
    from pyspark.sql import DataFrame
    from pyspark.sql.connect.session import SparkSession
    from pyspark.sql.types import DataType


def connect(url: str, settings: Mapping[str, str]) -> SparkSession:
    from pyspark.sql.connect.client.retries import DefaultPolicy
    from pyspark.sql.connect.session import SparkSession

    spark = SparkSession.builder.remote(url).create()
    # pyspark's finalizer waits for all sessions' pending calls. Run by the collector within one, it waits for good.
    spark.__class__ = type("SparkSession", (SparkSession,), {"__del__": lambda self: None})
    # pyspark's own policy waits ten minutes for a server that is gone.
    spark.client.set_retry_policies([DefaultPolicy(max_retries=5, max_backoff=3000)])
    try:
        set_settings(spark, settings)
    except BaseException:
        spark.client.close()  # pyspark would call the server again at exit, with every retry.
        raise
    return spark


def activate(spark: SparkSession) -> None:
    """pyspark makes only a thread's first session its active one."""
    spark._active_session.session = spark


def get_settings(spark: SparkSession, keys: Collection[str]) -> dict[str, str | None]:
    """In one round trip, as are the next two. `spark.conf` makes one for each key."""
    return dict(zip(keys, spark.client.get_config_with_defaults(*((key, None) for key in keys)), strict=True))


def set_settings(spark: SparkSession, values: Mapping[str, str]) -> None:
    if values:
        spark.conf._set_all(dict(values), silent=False)


def unset_settings(spark: SparkSession, keys: Collection[str]) -> None:
    from pyspark.sql.connect.proto import ConfigRequest

    spark.client.config(ConfigRequest.Operation(unset=ConfigRequest.Unset(keys=list(keys))))


def lazy_sql(spark: SparkSession, statement: str) -> DataFrame:
    """`spark.sql` has the statement analysed in a round trip of its own."""
    from pyspark.sql.connect.dataframe import DataFrame
    from pyspark.sql.connect.plan import SQL

    return DataFrame(SQL(statement), spark)


def to_arrow(frame: DataFrame) -> pyarrow.Table:
    """`toArrow` asks for the schema in a round trip of its own, and then fails on some NULL structs, as OPTIMIZE's."""
    return frame._to_table()[0]  # type: ignore[operator]


def arrow_batches(frame: DataFrame) -> Iterator[pyarrow.Table]:
    """As they arrive, and one without rows if the result is empty. `toLocalIterator` makes a Python object of each."""
    import pyarrow

    own: Any = frame
    client = own.sparkSession.client
    found = client.to_table_as_iterator(own._plan.to_proto(client), own._plan.observations)
    return (each for each in found if isinstance(each, pyarrow.Table))


def explain(frame: DataFrame) -> str:
    """`DataFrame.explain` prints, and all threads share the standard output."""
    return str(frame._explain_string(extended=True))  # type: ignore[operator]


def parse_type(spark: SparkSession, ddl: str) -> DataType:
    """`DataType.fromDDL` looks for a JVM in this process."""
    return spark._parse_ddl(ddl)


def replace_add_artifacts(spark: SparkSession, replacement: Callable[..., None]) -> None:
    spark.client.add_artifacts = replacement  # type: ignore[method-assign]


def before_requests(spark: SparkSession, on_command: Callable[[Any], None], on_query: Callable[[Any], None]) -> None:
    """Each is given the protocol's message before it is sent. pyspark has no listener that could refuse one."""
    client: Any = spark.client
    execute_command, to_table = client.execute_command, client.to_table

    def execute(command: Any, *arguments: Any, **named: Any) -> Any:
        on_command(command)
        return execute_command(command, *arguments, **named)

    def fetch(plan: Any, *arguments: Any, **named: Any) -> Any:
        on_query(plan.root)
        return to_table(plan, *arguments, **named)

    client.execute_command, client.to_table = execute, fetch


def channel_of(url: str) -> tuple[str, bool, str]:
    """The host, whether the line to it would be encrypted, and what the URL says for `use_ssl`."""
    from pyspark.sql.connect.client import DefaultChannelBuilder

    channel = DefaultChannelBuilder(url)
    return channel.host, channel.secure, channel.getDefault("use_ssl", "")


def wrap_sent_functions(wrap: Callable[[bytes, bool], object] | None) -> None:
    """From now on, what `wrap` makes of each function's pickle goes to Spark. It is told whether that is a UDF."""
    from pyspark.serializers import CloudPickleSerializer
    from pyspark.sql.connect import expressions, plan
    from pyspark.sql.connect.streaming import readwriter

    class WrappingSerializer(CloudPickleSerializer):
        is_udf = True

        def dumps(self, obj: object) -> Any:
            pickled = super().dumps(obj)  # type: ignore[no-untyped-call]
            return super().dumps(wrap(pickled, self.is_udf)) if wrap else pickled  # type: ignore[no-untyped-call]

    class StreamSerializer(WrappingSerializer):
        is_udf = False

    # Only where code is sent: pyspark also pickles schemas, which it reads back in this process.
    for sender in (expressions, plan):
        vars(sender)["CloudPickleSerializer"] = WrappingSerializer
    vars(readwriter)["CloudPickleSerializer"] = StreamSerializer


def retire_worker() -> None:
    """Called in a Python worker, it makes this task its last. Spark has only a setting for all workers of a server."""
    from pyspark.serializers import SpecialLengths

    # A worker that does not find this mark after its task tells Spark not to use it again.
    SpecialLengths.END_OF_STREAM = 0

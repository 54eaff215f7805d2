"""The options that make the engine's JVM quick."""

from __future__ import annotations

import json
import os
import re
import sys
from pathlib import Path

from dbt_smartlake.engine.settings import in_bytes

_CATALYST = "org/apache/spark/sql/catalyst"
_WRITES_ROWS = (f"{_CATALYST}/expressions/codegen/Unsafe", f"{_CATALYST}/expressions/codegen/BufferHolder")
_PLANS = (
    *(f"{_CATALYST}/{name}/" for name in ("analysis", "optimizer", "parser", "planning", "plans", "rules", "trees")),
    *(f"{_CATALYST}/expressions/{name}" for name in ("Attribute", "Expression", "codegen/")),
    *(f"org/apache/spark/{name}" for name in ("internal/", "sql/internal/", "sql/types/DataType", "util/SizeEst")),
    *(f"scala/{name}" for name in ("collection/", "reflect/", "util/", "Option", "Partial", "runtime/Abstract")),
    # Parsers, Spark's own Java compiler, and the catalog.
    *("org/antlr/", "org/codehaus/", "org/apache/xbean/", "com/ctc/", "org/apache/hadoop/conf/"),
    *("org/apache/derby/", "org/datanucleus/", "org/apache/hadoop/hive/metastore/"),
    # Loading classes, and serializing tasks.
    *("java/io/Object", "java/lang/Class", "java/lang/invoke/", "java/lang/reflect/", "java/net/", "java/util/jar/"),
    *("java/util/zip/Zip", "java/util/concurrent/ConcurrentHashMap"),
    *("jdk/internal/org/", "jdk/internal/loader/", "jdk/internal/reflect/"),
)
#: The JVM's own counts of calls and loops, after which it optimizes a method.
_OPTIMIZED_AFTER = {"Invocation": 5000, "MinInvocation": 600, "Compile": 15_000, "BackEdge": 40_000}
_PATIENCE = 15


def java_options(folder: Path, heap: str, users: str = "", *, long_running: bool = False) -> list[str]:
    """They name a file that is written into `folder`. `heap` is as Spark spells it, and `users` are the user's options.

    A `long_running` engine plans the same statements for hours, so there it pays to optimize all code.
    """
    options = [
        # Growing from the JVM's small defaults costs a full collection at each step.
        "-XX:MetaspaceSize=384m",
        "-XX:InitialRAMPercentage=4",
        "-XX:ReservedCodeCacheSize=384m",
        "-Xss4m",
        *([] if long_running else _compiler_options(folder)),
    ]
    if sys.platform == "linux":
        options.append("-XX:+UseTransparentHugePages")
        # The C library keeps what the compilers have freed. Spark has a JVM ignore the options that it does not know.
        options += ["-XX:+UnlockExperimentalVMOptions", "-XX:TrimNativeHeapInterval=30000"] * long_running
    if not re.search(r"\+Use\w+GC", users + os.environ.get("JAVA_TOOL_OPTIONS", "")):
        options += ["-XX:+UseParallelGC", *(_steady_heap(heap) if long_running else ())]
    return options


def _steady_heap(heap: str) -> list[str]:
    """Left alone, the collector widens the heap load by load up to its limit, however little of it is in use.

    The young generation has a fixed eighth. Shrunk with the rest, it would cost a tenth of each load's time.
    """
    young = in_bytes(heap) >> 23
    return [f"-Xmn{young}m", "-XX:MinHeapFreeRatio=30", "-XX:MaxHeapFreeRatio=60"]


def _compiler_options(folder: Path) -> list[str]:
    """Keep the optimizing compiler for the code that touches rows. The first directive that matches a method counts.

    Planning a query runs much code a few times each. Optimizing it would take a whole core for an engine's first
    minutes, and gain little. It is still compiled, by the quick compiler.
    """
    directives = [
        {"match": [f"{prefix}*.*" for prefix in prefixes], "c2": {"Exclude": excluded}}
        for prefixes, excluded in ((_WRITES_ROWS, False), (_PLANS, True))
    ]
    file = folder / "compilers.json"
    file.write_text(json.dumps(directives))
    return [
        "-XX:+UnlockDiagnosticVMOptions",
        f"-XX:CompilerDirectivesFile={file}",
        # Code that touches rows passes these counts within a moment. Other code is seldom worth optimizing.
        *(f"-XX:Tier4{count}Threshold={_PATIENCE * usual}" for count, usual in _OPTIMIZED_AFTER.items()),
    ]

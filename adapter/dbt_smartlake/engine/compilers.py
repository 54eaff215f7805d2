"""Keeps the JVM's optimizing compiler for the code that touches rows.

Planning a query runs much code a few times each. Optimizing it would take a whole core for an engine's first minutes,
and gain little. Excluded code is still compiled, by the quick compiler.
"""

from __future__ import annotations

import json
from pathlib import Path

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


def java_options(folder: Path) -> list[str]:
    """Writes the JVM's directives into `folder`. The first that matches a method counts."""
    directives = [
        {"match": [f"{prefix}*.*" for prefix in prefixes], "c2": {"Exclude": excluded}}
        for prefixes, excluded in ((_WRITES_ROWS, False), (_PLANS, True))
    ]
    file = folder / "compilers.json"
    file.write_text(json.dumps(directives))
    return ["-XX:+UnlockDiagnosticVMOptions", f"-XX:CompilerDirectivesFile={file}"]

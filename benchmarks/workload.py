"""Seeded extracts: 12 mixed columns. Each changes 0.8% of the keys, deletes 0.1% and adds 0.1%, scattered."""

from __future__ import annotations

from collections.abc import Iterator

import numpy
import pyarrow
import pyarrow.compute

_PART = 1_000_000


def extracts(keys: int, seed: int = 1) -> Iterator[pyarrow.Table]:
    random = numpy.random.default_rng(seed)
    ids, revision = numpy.arange(keys), numpy.zeros(keys, dtype=numpy.int64)
    next_id = keys
    while True:
        # In parts, since making a column takes several times its size.
        yield pyarrow.concat_tables(
            _rows(ids[at : at + _PART], revision[at : at + _PART]) for at in range(0, keys, _PART)
        )
        few = max(1, keys // 1000)
        picked = random.choice(len(ids), 9 * few, replace=False)
        revision[picked[few:]] += 1
        ids = numpy.append(numpy.delete(ids, picked[:few]), numpy.arange(next_id, next_id + few))
        revision = numpy.append(numpy.delete(revision, picked[:few]), numpy.zeros(few, dtype=numpy.int64))
        next_id += few


def wide_extract(columns: int, number: int) -> pyarrow.Table:
    """1,000 rows of numbers and text. In each extract, ten differ from the one before."""
    ids = numpy.arange(1000)
    values = {f"c{at}": ids + at for at in range(1, columns)}
    values["c1"] = numpy.where(ids % 100 == 0, -number, ids)
    return pyarrow.table({"id": ids, **{n: v.astype(str) if int(n[1:]) % 2 else v for n, v in values.items()}})


def _rows(ids: numpy.ndarray, revision: numpy.ndarray) -> pyarrow.Table:
    mixed = (ids * 2654435761) % 2**32

    def text(prefix: str, numbers: numpy.ndarray) -> pyarrow.Array:
        return pyarrow.compute.binary_join_element_wise(prefix, pyarrow.array(numbers).cast(pyarrow.string()), "")

    return pyarrow.table(
        {
            "id": ids,
            "name": text("Customer ", mixed),
            "email": text("mail-", mixed * 31 + revision),
            "street": text("Street ", mixed % 50_000),
            "city": text("City ", mixed % 900),
            "segment": text("S", mixed % 7),
            "visits": pyarrow.array((mixed % 1000 + revision).astype(numpy.int32), mask=mixed % 17 == 0),
            "balance": pyarrow.array((mixed % 10**6).astype(numpy.int32)).cast(pyarrow.decimal128(14, 2)),
            "score": mixed / 2**32,
            "active": mixed % 3 == 0,
            "born": pyarrow.array((mixed % 15_000).astype(numpy.int32)).cast(pyarrow.date32()),
            "joined": pyarrow.array(mixed * 300_000).cast(pyarrow.timestamp("us", tz="UTC")),
        }
    )


COLUMNS = _rows(numpy.arange(1), numpy.arange(1)).column_names

"""Dated extracts in a folder, and the history that they must give."""

from datetime import datetime, timedelta, timezone

from integration_tests.support.loads import Loads, file_source, write

BY_NAME = {"type": "dated_extracts", "extract_time": {"file_name": r"\d{4}-\d\d-\d\d"}}
TODAY = datetime(2025, 1, 1, tzinfo=timezone.utc)


def day(number):
    return datetime(2024, 1, 1, tzinfo=timezone.utc) + timedelta(days=number - 1)


class DatedHistory(Loads):
    """A history of the extracts in a folder. Days are numbered from January 1."""

    def __init__(self, lake, folder, query="select * from {0}", mode=(), **config):
        super().__init__(lake, "historize", unique_key="id", execution_mode={**BY_NAME, **dict(mode)}, **config)
        self.source, self.query, self.extracts = folder / "in", query, {}

    def file(self, number):
        return self.source / f"{day(number):%Y-%m-%d}.csv"

    def deliver(self, number, rows, header="id,v"):
        """`rows` is a dict by key, or the lines."""
        self.extracts[number] = rows
        lines = [f"{key},{value}" for key, value in rows.items()] if isinstance(rows, dict) else rows
        write(self.file(number), "".join(f"{line}\n" for line in [header, *lines]))

    def run(self, **keys):
        return self.load(TODAY, self.query, inputs=[file_source(self.source)], **keys)

    def spans(self, columns="id, v"):
        """Each version with its first day, and the day on which it has ended."""
        shape = self.table().history
        return self.rows(f"{columns}, dayofyear({shape.valid_from}), dayofyear({shape.until(self.name.name)})")


def in_order(extracts, closes=lambda key, value: True):
    """What `spans` must give. `extracts` has a dict of values by key for each day."""
    closed, current = [], {}
    for number, rows in sorted(extracts.items()):
        for key, (value, since) in list(current.items()):
            if rows[key] != value if key in rows else closes(key, value):
                closed.append((key, value, since, number))
                del current[key]
        current |= {key: (value, number) for key, value in rows.items() if key not in current}
    return sorted(
        [*closed, *((key, value, since, None) for key, (value, since) in current.items())], key=lambda r: r[:3]
    )


def random_extract(rng, keys=60):
    return {str(key): rng.choice("aab") for key in range(keys) if rng.random() < 0.8}

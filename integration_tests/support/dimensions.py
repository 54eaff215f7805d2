"""A plain model of a dimension, which takes one observation of a key after another."""

from dataclasses import dataclass, field

ALL_OPTIONS = {
    "surrogate_key_column": "sk",
    "is_current_column": "is_current",
    "valid_to_current": "9999-12-31",
    "update_columns": "u",
    "overwrite_columns": "o",
    "hard_deletes": "new_record",
}


@dataclass
class Dimension:
    """Its rows have the columns v, u and o. Times are numbers."""

    config: dict
    versions: dict = field(default_factory=dict)

    def open(self, key):
        last = self.versions.get(key, [None])[-1]
        return last if last and last["end"] is None and not last["gone"] else None

    def see(self, time, key, row):
        current, versions = self.open(key), self.versions.setdefault(key, [])
        if current and self.config.get("null_mode") == "skip":
            row = {name: current[name] if value is None else value for name, value in row.items()}
        in_place = [self.config.get(option) for option in ("update_columns", "overwrite_columns")]
        if current and all(current[name] == value for name, value in row.items() if name not in in_place):
            current.update(row)
        else:
            if versions and versions[-1]["end"] is None:
                versions[-1]["end"] = time
            versions.append({**row, "start": time, "end": None, "gone": False})
        for version in versions if "overwrite_columns" in self.config else ():
            version["o"] = row["o"]

    def delete(self, time, key):
        if (current := self.open(key)) and self.config.get("hard_deletes") != "ignore":
            if self.config.get("hard_deletes") == "new_record":
                self.versions[key].append({**current, "start": time, "gone": True})
            current["end"] = time

    def extract(self, time, rows):
        """A row whose v is `bad` is rejected."""
        for key in self.versions.keys() - rows.keys():
            self.delete(time, key)
        for key, row in rows.items():
            if row["v"] != "bad":
                self.see(time, key, row)

    def rows(self, columns):
        names = [*columns, "start", "end", "gone"]
        found = [(key, *(each[name] for name in names)) for key, versions in self.versions.items() for each in versions]
        return sorted(found, key=lambda row: (row[0], row[-3]))


def stored_rows(history, columns):
    """What `Dimension.rows` must equal. It also checks the flags and the surrogate keys."""
    table = history.table()
    shape = table.history
    assert history.sql(shape.faults(table.name.sql, ["id"], table.schema)) == []
    days = f"dayofyear({shape.start('h')}), dayofyear({shape.until('h')}), {shape.marks_deletion('h')}"
    return history.sql(f"select id, {', '.join(columns)}, {days} from {{this}} h order by id, {shape.start('h')}")

"""Expectations, and the rows that they set aside."""


def expect(name, condition, on_violation="quarantine"):
    return {"name": name, "condition": condition, "on_violation": on_violation}


def quarantined(loads, columns):
    return loads.sql(f"select {columns} from {loads.name}__quarantine order by all")

"""Comparison of a stored simulation's fingerprint with the requested one."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from infantsim.config.document import Table
from infantsim.config.specs import format_simulation_name, format_value, get_fingerprint_values
from infantsim.settings import InputError
from infantsim.store.automatic import AUTO
from infantsim.store.manifest import SimulationRecord
from infantsim.units import DAYS_PER_MONTH


class Difference(NamedTuple):
    key: str
    day: int
    stored: object
    requested: object


def find_differences(
    stored: SimulationRecord,
    requested: SimulationRecord,
    stop_day: int,
    defaults: Table,
    automatic_values: Table,
) -> Iterator[Difference]:
    """Yield the differences before `stop_day` in day order.

    `defaults` supplies the keys that `stored` lacks, and `automatic_values` those that it has as "auto".
    The first day is always compared, because even the untrained learner depends on its settings.
    """
    start_days = {day for day, _ in stored.fingerprint + requested.fingerprint if day < stop_day}
    for day in sorted(start_days | {stored.first_day}):
        old, new = (get_fingerprint_values(record.fingerprint, day) for record in (stored, requested))
        for key in old | new:
            value = old.get(key, defaults.get(key))
            if value == AUTO:
                value = automatic_values.get(key, value)
            if value != new.get(key):
                yield Difference(key, day, value, new.get(key))


def make_conflict_error(path: Path, record: SimulationRecord, difference: Difference) -> InputError:
    age = f" from {difference.day / DAYS_PER_MONTH:.1f} months" if difference.day > record.first_day else ""
    return InputError(
        f"Cannot resume {path}: {format_simulation_name(record.condition, record.infant)} has "
        f"{_format_difference(difference)}{age}. No files were modified. Undo the change, or choose another --out."
    )


def _format_difference(difference: Difference) -> str:
    key, _, stored, requested = difference
    table, _, name = key.partition(".")
    if key == "seed":
        return "a different seed"
    if key == "yoked":
        return "a different environment.yoked, which changes the learner seed and must be set from the start"
    if name in ("source", "version"):
        return f"different code for {table}.id"
    old, new = ("unset" if value is None else format_value(value) for value in (stored, requested))
    is_long_or_digest = any(len(text) > 60 or re.fullmatch("[0-9a-f]{24}", text) for text in (old, new))
    if is_long_or_digest:
        return f"different contents of {key}"
    return f"stored {key}={old}, requested {key}={new}"

"""Writes scenario-keys.md from the settings' docstrings and the shipped scenarios. `make docs` runs it."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from infantsim.cli.catalog import CatalogEntry, build_sections
from infantsim.config.key_docs import KeyDoc

PAGE = Path(__file__).with_name("scenario-keys.md")
COLUMNS = ["Key", "Default", "Takes", "Meaning"]
OPENING = """<!-- Written by `make docs`. Edit the settings' docstrings, or docs/make_keys.py. -->
# Scenario keys

Every key of a scenario, with its default, and the [shipped scenarios](#shipped-scenarios). `infantsim list` prints the
same, and `infantsim list snr_db` one key. [A first study](first-study.md) shows how to write a scenario, and
[designing a study](reference/studies.md) how to sweep, vary and change its keys."""


def page() -> str:
    shipped = build_sections()
    top, *tables = shipped["keys"]
    parts = [OPENING, "## Top level", _keys(top)]
    for item in shipped["environments"]:
        parts += [f'## `[environment]` with `id = "{item.name}"`', item.description, _keys(item)]
    parts += [
        "## `[learner]`",
        "`id` is one of the [learners](learners.md), by default `listener`, or [your own](own-learner.md).",
        _shared_keys(shipped["learners"]),
        "## `[probe.NAME]`",
        "NAME is one of the [probes](probes.md). Any other name needs an `id`, which says which probe it is.",
        _shared_keys(shipped["probes"]),
    ]
    for item in tables:
        title = "[[changes]]" if item.name == "changes" else f"[{item.name}]"
        parts += [f"## `{title}`", item.description, _keys(item)]
    scenarios = ([f"[`{s.name}`](../scenarios/{s.name}.toml)", s.description] for s in shipped["scenarios"])
    parts += ["## Shipped scenarios", _table(["Name", "Study"], scenarios)]
    return "\n\n".join(parts) + "\n"


def _keys(item: CatalogEntry) -> str:
    return _table(COLUMNS, map(_cells, item.keys))


def _shared_keys(items: Sequence[CatalogEntry]) -> str:
    """One table for all parts of a kind, in which a key that they share stands once."""
    owners: dict[KeyDoc, list[str]] = defaultdict(list)
    for item in items:
        for key in item.keys:
            owners[key].append(f"`{item.name}`")

    def whose(key: KeyDoc) -> str:
        alike = sum(len(names) for other, names in owners.items() if other.name == key.name)
        if alike == len(items) and len(owners[key]) > len(items) / 2:
            return "all" if len(owners[key]) == len(items) else "all others"
        return ", ".join(owners[key])

    order = [key.name for key in owners]
    keys = sorted(owners, key=lambda key: (order.index(key.name), len(owners[key])))
    return _table([COLUMNS[0], "For", *COLUMNS[1:]], (_cells(key, whose(key)) for key in keys))


def _cells(key: KeyDoc, *whose: str) -> list[str]:
    return [f"`{key.name}`", *whose, key.default and f"`{key.default}`", key.allowed_values, key.description]


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = ["| " + " | ".join(cell.replace("|", r"\|") for cell in row) + " |" for row in [header, *rows]]
    return "\n".join([lines[0], "|" + "---|" * len(header), *lines[1:]])


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8", newline="\n")

"""The catalog of built-in scenarios, components and keys that `infantsim list` prints."""

import inspect
import textwrap
from collections.abc import Sequence
from itertools import dropwhile, takewhile
from pathlib import Path
from typing import NamedTuple

from infantsim.config.document import list_builtin_scenarios
from infantsim.config.initialization import InitializationSettings
from infantsim.config.key_docs import KeyDoc, describe_keys
from infantsim.config.reference_data import RealInfantSettings
from infantsim.config.regime import Regime
from infantsim.config.schema import ChangeSettings, ScenarioSettings
from infantsim.config.specs import Resources
from infantsim.registry import ComponentRef, EnvironmentRef, LearnerRef, ProbeRef
from infantsim.settings import InputError, Settings, format_suggestion

LINE_WIDTH = 100
TABLE_TYPES: dict[str, type[Settings]] = {
    "scenario": ScenarioSettings,
    "changes": ChangeSettings,
    "regime": Regime,
    "resources": Resources,
    "real_infants": RealInfantSettings,
}


class CatalogEntry(NamedTuple):
    name: str
    description: str
    keys: Sequence[KeyDoc]
    scenario_path: Path | None = None


def build_sections() -> dict[str, list[CatalogEntry]]:
    """Describe scenarios by their leading comments, and everything else by its docstrings."""
    sections = {
        "scenarios": [_describe_scenario(name, path) for name, path in list_builtin_scenarios().items()],
        "keys": [
            CatalogEntry(name, _get_summary(cls), describe_keys(cls)) for name, cls in TABLE_TYPES.items()
        ],
    }
    for ref_type in (EnvironmentRef, LearnerRef, ProbeRef):
        names = ref_type.list_builtin_names()
        sections[f"{ref_type.kind}s"] = [_describe_component(ref_type(name)) for name in names]
    return sections


def format_catalog(names: Sequence[str] = ()) -> str:
    """Format the entire catalog, or only the sections, entries and keys in `names`."""
    sections = build_sections()
    entry_names, key_names = list(sections), []
    for section, entries in sections.items():
        for entry in entries:
            entry_names.append(entry.name)
            key_names += [name for key in entry.keys for name in _get_key_names(section, entry, key)]
    for name in names:
        if name not in entry_names + key_names:
            hint = format_suggestion(name, entry_names + key_names)
            hint = hint if hint.startswith("Did") else "Run `infantsim list` to see every name."
            raise InputError(f"Unknown name {name!r}. {hint}")
    blocks, requested_keys = [], set(names).difference(entry_names)
    for section, entries in sections.items():
        texts = []
        for entry in entries:
            if not names or section in names or entry.name in names:
                texts.append(_format_entry(entry, include_source=entry.name in names))
            elif keys := [key for key in entry.keys if _get_key_names(section, entry, key) & requested_keys]:
                texts.append(_format_entry(entry._replace(keys=keys), include_source=False))
        blocks += [section.capitalize(), *texts] if texts else []
    return "\n\n".join(blocks)


def _describe_scenario(name: str, path: Path) -> CatalogEntry:
    comments = takewhile(_is_comment, path.read_text("utf-8").splitlines())
    return CatalogEntry(name, " ".join(line.lstrip("# ") for line in comments), [], path)


def _describe_component(ref: ComponentRef) -> CatalogEntry:
    text = _get_summary(
        inspect.getmodule(ref.load_class()) if isinstance(ref, ProbeRef) else ref.settings_type
    )
    keys = describe_keys(ref.settings_type)
    if isinstance(ref, LearnerRef):
        keys += describe_keys(InitializationSettings)
        text += f" Abilities: {', '.join(sorted(ref.capabilities))}."
    return CatalogEntry(ref.name, text, keys)


def _get_key_names(section: str, entry: CatalogEntry, key: KeyDoc) -> set[str]:
    """Return the key's bare name, and its dotted name as `--set` accepts it."""
    tables = {"environments": "environment", "learners": "learner", "probes": f"probe.{entry.name}"}
    return {key.name, f"{tables.get(section, entry.name)}.{key.name}".removeprefix("scenario.")}


def _format_entry(entry: CatalogEntry, *, include_source: bool) -> str:
    lines = [_wrap_text(f"{entry.name}: {entry.description}", 2)]
    for key in entry.keys:
        setting = f"{key.name} = {key.default}" if key.default else key.name
        lines.append(_wrap_text(f"{setting}  # {key.description} Accepts {key.allowed_values}.", 6))
    if entry.scenario_path and include_source:
        body = dropwhile(_is_comment, entry.scenario_path.read_text("utf-8").splitlines())
        lines += ["", textwrap.indent("\n".join(body), " " * 6)]
    return "\n".join(lines)


def _get_summary(documented: object) -> str:
    """Return the first paragraph of a docstring on one line."""
    return " ".join((documented.__doc__ or "").strip().partition("\n\n")[0].split())


def _is_comment(line: str) -> bool:
    return line.startswith("#")


def _wrap_text(text: str, indent: int) -> str:
    return textwrap.fill(text, LINE_WIDTH, initial_indent=" " * indent, subsequent_indent=" " * (indent + 2))

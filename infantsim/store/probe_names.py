"""Assigns names to probe keys. Scores that a request would replace are retained under another name."""

import itertools
import re
from collections.abc import Collection
from dataclasses import replace

from infantsim.store.manifest import StudyManifest
from infantsim.store.request import StudyRequest


def reconcile_probes(
    request: StudyRequest,
    manifest: StudyManifest,
    indices: Collection[int],
    *,
    stored_keys: Collection[str],
    complete_keys: Collection[str],
) -> tuple[StudyManifest, list[str]]:
    """Record the probes requested for the simulations `indices`, and return the manifest with warnings.

    `stored_keys` have at least one score, and `complete_keys` have all that those simulations need.
    """
    migration, names = request.migration, list(request.probe_keys)
    keys, tables = dict(manifest.probe_keys), dict(manifest.scenario["probe"])
    codes, warnings, outdated_names = dict(manifest.scenario["probe_code"]), [], set()
    for name, key in request.probe_keys.items():
        if (old_key := keys.get(name, key)) != key:
            if old_key in stored_keys and old_key in complete_keys and name in migration.upgraded_probes:
                warnings.append(
                    f"Probe {name} has changed since it computed the stored scores, which are retained. To add the "
                    f"installed version's scores, run: infantsim probe DIR --probes {name}_2 "
                    f"--set probe.{name}_2.id={tables[name]['id']}"
                )
                continue
            aliases = [alias for alias in keys if _is_alias(alias, name) and alias not in names]
            if old_key in stored_keys and old_key not in map(keys.get, aliases):
                alias = _choose_alias(name, [*keys, *names])
                keys[alias], tables[alias] = old_key, tables[name]
                warnings.append(
                    f"The settings, input files or code of probe {name} have changed. Its earlier scores are "
                    f"retained as {alias}."
                )
            for alias in aliases:
                if keys[alias] == key:  # The request reverts to these scores, so they regain their name.
                    del keys[alias], tables[alias]
                    outdated_names.add(alias)
            outdated_names.add(name)
        keys[name], tables[name] = key, request.study.resolved["probe"][name]
        if name in migration.probe_codes:
            codes[name] = migration.probe_codes[name]
    listed = [name for name in request.study.resolved["probes"] if name in keys]
    records = []
    for record in manifest.simulations:
        expected = [name for name in record.probes if name not in outdated_names]
        if record.directory_index in indices:
            expected = [name for name in listed if name in names + expected]
        records.append(replace(record, probes=expected))
    scenario = manifest.scenario | {"probes": listed, "probe": tables, "probe_code": codes}
    keys = {name: keys[name] for name in [*listed, *keys]}
    return replace(manifest, scenario=scenario, probe_keys=keys, simulations=records), warnings


def _is_alias(candidate: str, name: str) -> bool:
    return bool(re.fullmatch(rf"{re.escape(name)}_earlier(_\d+)?", candidate))


def _choose_alias(name: str, used_names: Collection[str]) -> str:
    aliases = (f"{name}_earlier{f'_{number}' * (number > 1)}" for number in itertools.count(1))
    return next(alias for alias in aliases if alias not in used_names)

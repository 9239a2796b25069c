"""Resolves the learner settings that are "auto" once per study, so that no later machine resolves them again."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace

from infantsim.config.document import Table
from infantsim.config.specs import SimulationSpec, StudySpec

AUTO = "auto"
HardwareQuery = Callable[[Sequence[SimulationSpec], str], Table]
"""`query_hardware`, called on a machine that will train the simulations."""


def list_automatic_keys(spec: SimulationSpec) -> list[str]:
    """Return the dotted keys whose values depend on the hardware."""
    settings = spec.get_learner_settings()
    return [f"learner.{name}" for name in settings.auto_resolvers if getattr(settings, name) == AUTO]


def query_hardware(specs: Sequence[SimulationSpec], device: str) -> Table:
    """Return the values of the automatic keys for this machine's `device`."""
    resolvers = {
        key: spec.learner.settings_type.auto_resolvers[key.removeprefix("learner.")]
        for spec in specs
        for key in list_automatic_keys(spec)
    }
    return {key: resolve(device) for key, resolve in resolvers.items()}


def complete_automatic_values(study: StudySpec, stored: Table, query: HardwareQuery) -> Table:
    """Return `stored`, with a value from `query` for every automatic key of `study` that it lacks."""
    specs = {
        key: spec for spec in study.simulations for key in list_automatic_keys(spec) if key not in stored
    }
    return query(list(specs.values()), study.device) | stored if specs else stored


def assign_automatic_values(study: StudySpec, values: Table) -> StudySpec:
    """Replace "auto" by `values` in every simulation, and in the settings that all simulations share."""
    specs = []
    for spec in study.simulations:
        table = {
            key.removeprefix("learner."): values[key] for key in list_automatic_keys(spec) if key in values
        }
        specs.append(replace(spec, learner_table=spec.learner_table | table) if table else spec)
    shared = {
        name: values.get(f"learner.{name}", value) if value == AUTO else value
        for name, value in study.resolved["learner"].items()
    }
    return replace(study, simulations=tuple(specs), resolved=study.resolved | {"learner": shared})


def log_hardware_differences(study: StudySpec, values: Table) -> None:
    """Warn if this machine would resolve a key otherwise, because an emulated precision can be much slower."""
    for key, value in query_hardware(study.simulations, study.device).items():
        if values.get(key, value) != value:
            message = (
                '%s="auto" is %s throughout this study. This machine would select %s, which may be faster.'
            )
            logging.getLogger("infantsim").warning(message, key, values[key], value)

"""Checks for probing a simulation whose input files an earlier version of its environment parsed differently."""

from pathlib import Path

from infantsim.config.specs import ProbeSpec, SimulationSpec
from infantsim.formatting import format_list
from infantsim.io.atomic import compute_file_digest
from infantsim.io.files import list_files
from infantsim.settings import InputError
from infantsim.store.layout import SimulationDirectory
from infantsim.store.manifest import SimulationRecord
from infantsim.store.snapshot import StoredOutputs

OBJECT_CAPABILITIES = {"match", "activate"}
"""Their outputs have one column per object id."""


def find_reparsed_inputs(
    spec: SimulationSpec, record: SimulationRecord, directory: SimulationDirectory
) -> set[str]:
    """Return the environment's path settings whose digest has changed, although no file is newer than the training.

    A corrected reader changes a digest of parsed contents just as an edit does. A digest of bytes is excluded.
    """
    settings, stored = spec.get_environment_settings(spec.first_day), record.fingerprint[0][1]
    times = [directory.get_exposure_path(day).stat().st_mtime for day in directory.list_exposure_days()]
    identity = settings.identity()
    return {
        name
        for name in type(settings).model_fields
        if isinstance(path := getattr(settings, name), Path)
        and stored.get(f"environment.{name}") not in (None, identity.get(name))
        and not (path.is_file() and compute_file_digest(path) == identity.get(name))
        and max(file.stat().st_mtime for file in list_files(path) or [path]) <= min(times, default=-1)
    }


def validate_stored_objects(spec: SimulationSpec, outputs: StoredOutputs, probe: ProbeSpec) -> None:
    """Reject a probe that would attribute the learner's outputs to other objects than those it was trained on."""
    info = spec.get_environment_info()
    missing = {name for name, _, _ in outputs.last_exposure.get("by_object", [])} - set(info.objects)
    if missing and probe.make_probe(info).needs() & OBJECT_CAPABILITIES:
        raise InputError(
            f"Cannot run probe {probe.name}: {spec} was trained with the objects {format_list(sorted(missing))}, "
            "which its input files no longer define, so its object ids differ. Use a probe that does not test word "
            "meaning, or run the scenario with another --out."
        )

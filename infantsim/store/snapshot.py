"""A listing of the outputs in an output directory, as plain data."""

from dataclasses import dataclass, field
from pathlib import Path

from infantsim.config.document import Table
from infantsim.settings import InputError
from infantsim.store.layout import Store
from infantsim.store.manifest import SimulationRecord, StudyManifest
from infantsim.store.outputs import OutputReader


@dataclass(frozen=True)
class StoredOutputs:
    committed_day: int | None = None
    """The day up to which the simulation's settings cannot change, or None if it may be replaced."""
    exposure_days: frozenset[int] = frozenset()
    checkpoint_days: frozenset[int] = frozenset()
    scores: frozenset[tuple[int, str]] = frozenset()
    """Pairs of day and probe key. Like `exposure_days`, it includes those that only the tables have."""
    failed_untrained: bool = False
    """Whether it failed before storing a trained day, so that corrected settings may replace it."""
    last_exposure: Table = field(default_factory=dict)


@dataclass(frozen=True)
class Snapshot:
    path: Path
    outputs: dict[int, StoredOutputs]
    """By directory index, for every record of the manifest."""

    def get_committed_days(self) -> dict[int, int]:
        return {index: day for index, item in self.outputs.items() if (day := item.committed_day) is not None}


def take_snapshot(store: Store, manifest: StudyManifest) -> Snapshot:
    if store.is_missing_simulations():
        raise InputError(
            f"Cannot resume {store.path}: the contents of lives/ are missing, and a run would replace the "
            "tables. Restore that directory, or choose another --out."
        )
    reader = OutputReader(store, manifest)
    outputs = {record.directory_index: _list_outputs(record, reader) for record in manifest.simulations}
    return Snapshot(store.path, outputs)


def _list_outputs(record: SimulationRecord, reader: OutputReader) -> StoredOutputs:
    directory, outputs = (
        reader.store.get_simulation_directory(record.directory_index),
        reader.read_outputs(record),
    )
    days = [*directory.list_state_days(), *directory.list_exposure_days(), *outputs.exposures]
    day, failed_untrained = max(days, default=None), False
    if directory.list_phase_state_paths():
        day = record.first_day if day is None else day
    elif day in (None, record.first_day) and directory.failure_path.exists():
        day, failed_untrained = None, True
    return StoredOutputs(
        committed_day=day,
        exposure_days=frozenset(outputs.exposures),
        checkpoint_days=frozenset(
            day for day in outputs.exposures if directory.get_weights_path(day).exists()
        ),
        scores=frozenset(outputs.results),
        failed_untrained=failed_untrained,
        last_exposure=outputs.exposures[max(outputs.exposures)] if outputs.exposures else {},
    )

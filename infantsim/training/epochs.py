"""Training phases that repeat days for one checkpoint: epochs and update matching.

A phase stores no audio, since every day is rendered again from its seed. Its state can be saved after any day.
"""

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

from infantsim.config.document import Table
from infantsim.config.specs import SimulationSpec
from infantsim.contracts import Observation, State, split_observations
from infantsim.seeds import derive_seed, generator
from infantsim.settings import InputError
from infantsim.training.cohort import Training
from infantsim.training.data_loader import DayLoader
from infantsim.training.probed_learner import use_eval_mode
from infantsim.training.state import SimulationState
from infantsim.training.validation import compute_validation_score

PROGRESS_FIELDS_BY_STORED_KEY = {
    "nights": "day_count",
    "passes": "epoch_count",
    "position": "day_index",
    "cut": "corpus_end",
    "criterion": "criterion",
    "scores": "scores",
    "reused_share": "reused_fraction",
    "best": "best_state",
}

DayCallback = Callable[[int], object]
"""Receives the number of completed progress steps after each day."""


@dataclass
class PhaseProgress:
    day_count: int = 0
    epoch_count: int = 0
    day_index: int = 0
    """The position in the current epoch."""
    corpus_end: tuple[int, int] | None = None
    """The last day of a fixed corpus, and its number of steps."""
    criterion: str = "none"
    scores: list[float] = field(default_factory=list)
    reused_fraction: float | None = None
    best_state: State | None = None


def select_clip_split(spec: SimulationSpec, split: str) -> SimulationSpec:
    """Return `spec` with only the clips of `split`, if it stops early and its environment has `clip_split`."""
    if not spec.regime.stops_early or "clip_split" not in spec.environment.settings_type.model_fields:
        return spec
    return replace(spec, environment_table=spec.environment_table | {"clip_split": split})


class TrainingPhase(ABC):
    def __init__(self, simulation: SimulationState, last_day: int) -> None:
        self.simulation, self.last_day, self.regime = simulation, last_day, simulation.spec.regime
        intervals = simulation.spec.get_intervals(last_day)
        self.days = [day for days, settings in intervals for day in settings.days_with_speech(days)]
        self.progress = PhaseProgress()

    @abstractmethod
    def train_days(self, on_day: DayCallback) -> Training[None]:
        """Run the phase from its current progress."""

    def shuffle_days(self, days: list[int]) -> list[int]:
        rng = generator(self.simulation.seeds[0], "order", self.simulation.day, self.progress.epoch_count)
        return [days[index] for index in rng.permutation(len(days))]

    def repeat_day(self, loader: DayLoader, day: int) -> Training[None]:
        end, seed = self.progress.corpus_end, derive_seed(self.simulation.day, self.progress.epoch_count)
        return self.simulation.repeat_day(loader, day, seed, end[1] if end and end[0] == day else math.inf)

    def get_state(self) -> State:
        progress = {key: getattr(self.progress, name) for key, name in PROGRESS_FIELDS_BY_STORED_KEY.items()}
        return {"infant": self.simulation.get_state(), "progress": progress}

    def load_state(self, state: State) -> None:
        self.simulation.load_state(state["infant"])
        fields = {name: state["progress"][key] for key, name in PROGRESS_FIELDS_BY_STORED_KEY.items()}
        self.progress = PhaseProgress(**fields)


class EpochPhase(TrainingPhase):
    """The first epoch is in order and later ones are shuffled. The epoch with the best validation score is kept."""

    def __init__(self, simulation: SimulationState, last_day: int, *, require_full_corpus: bool) -> None:
        super().__init__(simulation, last_day)
        spec, regime, learner = simulation.spec, self.regime, simulation.learner
        first_day = regime.get_first_training_day(spec.first_day, last_day)
        self.held_out_days = [day for day in regime.select_held_out_days(self.days) if day >= first_day]
        self.days = sorted({day for day in self.days if day >= first_day}.difference(self.held_out_days))
        self.criteria = regime.get_stopping_criteria(learner.abilities(), spec.get_environment_info())
        self.initial_naming_count = simulation.exposure.naming_utterances
        self.corpus_size = regime.naming_utterances if regime.uses_fixed_corpus(last_day) else None
        self.require_full_corpus = require_full_corpus

    def train_days(self, on_day: DayCallback) -> Training[None]:
        progress, simulation, regime = self.progress, self.simulation, self.regime
        training_spec = select_clip_split(simulation.spec, "train")
        validation_spec = select_clip_split(simulation.spec, "validation")
        with (
            simulation.make_loader(self.last_day, training_spec) as loader,
            DayLoader(validation_spec, self.last_day, simulation.source) as validation_loader,
        ):
            while progress.epoch_count < regime.epochs and self._count_epochs_since_best() < regime.patience:
                yield from self._train_epoch(loader, on_day)
                if self.corpus_size and self.require_full_corpus and not progress.corpus_end:
                    raise InputError(
                        f"regime.naming_utterances={self.corpus_size}, but the training days up to the last age "
                        f"contain only {self._count_namings()}. Add a later age to ages_months."
                    )
                progress.epoch_count, progress.day_index = progress.epoch_count + 1, 0
                self._validate_epoch(validation_loader)
        epoch_count, best_epoch = progress.epoch_count, progress.epoch_count - self._count_epochs_since_best()
        if progress.best_state is not None and best_epoch < epoch_count:
            simulation.load_state(progress.best_state)
        summary: Table = {"epochs": epoch_count, "kept_epoch": best_epoch, "stopped_by": progress.criterion}
        if progress.scores:
            summary["held_out_score"] = progress.scores[best_epoch - 1]
            summary["held_out_scores"] = ";".join(f"{score:.6g}" for score in progress.scores)
            summary["held_out_reused_share"] = progress.reused_fraction
        simulation.day, simulation.phase_summary = self.last_day, summary

    def _train_epoch(self, loader: DayLoader, on_day: DayCallback) -> Training[None]:
        progress, days = self.progress, self._limit_to_corpus(self.days)
        days = (self.shuffle_days(days) if progress.epoch_count else days)[progress.day_index :]
        loader.prefetch_days(days)
        for day in days:
            if progress.epoch_count or day < self.simulation.day:
                yield from self.repeat_day(loader, day)
            elif progress.corpus_end:
                return
            else:
                max_namings = self._count_remaining_namings()
                step_count = yield from self.simulation.train_day(loader, day, max_namings=max_namings)
                progress.corpus_end = (day, step_count) if self._count_remaining_namings() <= 0 else None
            progress.day_count, progress.day_index = progress.day_count + 1, progress.day_index + 1
            on_day(progress.day_count)

    def _limit_to_corpus(self, days: list[int]) -> list[int]:
        return [day for day in days if not self.progress.corpus_end or day <= self.progress.corpus_end[0]]

    def _count_namings(self) -> int:
        return self.simulation.exposure.naming_utterances - self.initial_naming_count

    def _count_remaining_namings(self) -> float:
        return math.inf if self.corpus_size is None else self.corpus_size - self._count_namings()

    def _count_epochs_since_best(self) -> int:
        scores, select_best = self.progress.scores, min if self.progress.criterion == "surprise" else max
        return len(scores) - 1 - scores.index(select_best(scores)) if scores else 0

    def _validate_epoch(self, loader: DayLoader) -> None:
        """Score the learner. The first epoch selects the first criterion that the held-out days have data for."""
        progress, learner = self.progress, self.simulation.learner
        criteria = self.criteria if progress.epoch_count == 1 else {progress.criterion} - {"none"}
        for criterion in criteria:
            rng_state = learner.rng.bit_generator.state
            with self.simulation.make_global_rng("held out"), use_eval_mode(learner):
                score = compute_validation_score(learner, criterion, self._iter_held_out_days(loader))
            learner.rng.bit_generator.state = rng_state
            if score is not None:
                progress.criterion, progress.scores = criterion, [*progress.scores, score]
                if not self._count_epochs_since_best():
                    progress.best_state = copy.deepcopy(self.simulation.get_state())
                return
        if criteria and self.regime.stop_by != "auto":
            raise InputError(
                f'regime.stop_by="{self.regime.stop_by}" has no data to score in the '
                f'{len(self.held_out_days)} held-out days of this age. Set it to "auto" or "none".'
            )

    def _iter_held_out_days(self, loader: DayLoader) -> Iterator[Iterator[Observation]]:
        """Yield the held-out days, and record the fraction of their clips that also occurred in training."""
        is_reused: list[bool] = []

        def iter_observations(day: int) -> Iterator[Observation]:
            for observations, utterances in loader.iter_blocks(day):
                is_reused.extend(self.simulation.exposure.has_clips(utterances.clip_id).tolist())
                yield from split_observations(observations)

        loader.prefetch_days(days := self._limit_to_corpus(self.held_out_days) or self.held_out_days[:1])
        yield from map(iter_observations, days)
        self.progress.reused_fraction = sum(is_reused) / len(is_reused) if is_reused else None


class UpdateMatchingPhase(TrainingPhase):
    """Repeats shuffled days until the end of the day on which the update count reaches the reference's."""

    def __init__(self, simulation: SimulationState, reference_exposure: Table, step_count: int) -> None:
        super().__init__(simulation, simulation.day)
        if "updates" not in reference_exposure or "updates" not in simulation.learner.effort():
            raise InputError('regime.match_updates requires both learners to return "updates" from effort().')
        self.target_updates, self.step_count = reference_exposure["updates"], step_count
        self.initial_deficit = max(self._get_update_deficit(), 1)

    def train_days(self, on_day: DayCallback) -> Training[None]:
        progress = self.progress
        with self.simulation.make_loader(self.last_day) as loader:
            while deficit := self._get_update_deficit():
                is_full_epoch = not progress.day_index
                loader.prefetch_days(days := self.shuffle_days(self.days)[progress.day_index :])
                for day in days:
                    if not self._get_update_deficit():
                        break
                    yield from self.repeat_day(loader, day)
                    progress.day_count, progress.day_index = progress.day_count + 1, progress.day_index + 1
                    # The number of days is unknown in advance, so progress follows the update count.
                    on_day(int(self.step_count * (1 - self._get_update_deficit() / self.initial_deficit)))
                if is_full_epoch and self._get_update_deficit() >= deficit:
                    raise InputError(
                        f"regime.match_updates cannot reach updates={self.target_updates}: a full epoch produced "
                        "no update. Remove it from this condition."
                    )
                progress.epoch_count, progress.day_index = progress.epoch_count + 1, 0
        self.simulation.phase_summary = {"updates_to_match": self.target_updates}

    def _get_update_deficit(self) -> float:
        return max(float(self.target_updates - self.simulation.learner.effort()["updates"]), 0)

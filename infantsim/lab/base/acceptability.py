"""Base of the BabySLM probes (Lavechin et al. 2023), which compare the probabilities of two clips."""

from abc import abstractmethod
from collections import defaultdict
from statistics import fmean
from typing import ClassVar, NamedTuple

from infantsim.contracts import HearingFilter, Learner, Outcome, Score, Upbringing
from infantsim.io.csv_reader import Row
from infantsim.lab import answers
from infantsim.lab.base.probe import LabeledProbe
from infantsim.lab.scoring.choices import wins
from infantsim.lab.settings import LabSettings
from infantsim.lab.stimuli.label_columns import parse_choice, read_labeled_rows
from infantsim.materials.corpus.manifest import Manifest
from infantsim.materials.language import Language
from infantsim.settings import InputError

BOOLEAN_VALUES = {"yes": True, "no": False, "1": True, "0": False, "true": True, "false": False}


class ClipPair(NamedTuple):
    """Indices of two clips of one talker. `group` is the item's frequency band or phenomenon, or empty."""

    item: str
    group: str
    speaker: str
    correct: int
    incorrect: int


class AcceptabilityProbe(LabeledProbe[list[ClipPair]]):
    """A pair scores 1 if the correct clip has the higher `log_probability`, and 0.5 on a tie.

    Scores are averaged over a talker's pairs, then over an item's talkers, then over items. A trial is one item.
    """

    manifest_column: ClassVar[str]
    """The optional manifest column that assigns items to groups."""
    trial_column: ClassVar[str]
    """The column of `trials.csv` that contains the group."""

    def __init__(self, settings: LabSettings, upbringing: Upbringing) -> None:
        super().__init__(settings, upbringing)
        if settings.stimuli is None and upbringing.recordings is not None and settings.language is None:
            raise InputError(
                "environment.recordings is set, so the learner may never have heard the built-in words. "
                "Give stimuli, or set language to test on the built-in words regardless."
            )

    @abstractmethod
    def parse_group(self, row: Row) -> str:
        """Return the group of a correct clip's row, as it appears in measure names."""

    def needs(self) -> frozenset[str]:
        return frozenset({"log_probability"})

    def evaluate_language(self, learner: Learner, hearing: HearingFilter, language: Language) -> Outcome:
        played, pairs = self.play_stimuli(hearing, language)
        scores = answers.log_probability(learner, played)
        results = wins(scores[[pair.correct for pair in pairs]], scores[[pair.incorrect for pair in pairs]])
        by_item: dict[tuple[str, str], dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
        for pair, result in zip(pairs, results.tolist(), strict=True):
            by_item[pair.group, pair.item][pair.speaker].append(result)
        outcome, by_measure = Outcome([]), defaultdict(list)
        for (group, item), by_talker in by_item.items():
            accuracy = fmean(map(fmean, by_talker.values()))
            for measure in ["accuracy", f"accuracy_{group}"] if group else ["accuracy"]:
                by_measure[measure].append(accuracy)
            columns = {"measure": "accuracy", self.trial_column: group}
            outcome.trials.append({"item": item, "value": accuracy, **columns})
        for measure, values in sorted(by_measure.items()):
            outcome.scores.append(Score.share(measure, fmean(values), 0.5))
        return outcome

    def read_labels(self, manifest: Manifest) -> list[ClipPair]:
        """Pair every correct clip of an item with every incorrect clip by the same speaker."""
        column = self.manifest_column
        rows = read_labeled_rows(manifest, ["item", "correct"], [column])
        indices: dict[tuple[str, str], tuple[list[int], list[int]]] = defaultdict(lambda: ([], []))
        groups: dict[str, str] = {}
        for index, row in enumerate(rows):
            is_correct = parse_choice(row, "correct", BOOLEAN_VALUES)
            indices[row["item"], row["speaker"]][is_correct].append(index)
            group = self.parse_group(row) if is_correct and column in row else ""
            if is_correct and groups.setdefault(row["item"], group) != group:
                raise row.make_error(
                    f"item {row['item']!r} has another {column} above. Use one, or rename it."
                )
        pairs = []
        for (item, speaker), (incorrect, correct) in indices.items():
            if not correct or not incorrect:
                raise rows[(correct or incorrect)[0]].make_error(
                    f"speaker {speaker!r} has no row for item {item!r} with correct={'no' if correct else 'yes'}. "
                    "Both clips of a pair must have the same speaker: add it, or remove this row."
                )
            pairs += [ClipPair(item, groups[item], speaker, a, b) for a in correct for b in incorrect]
        return pairs

"""Looking-while-listening (Fernald et al. 2008): gaze over time, while one of two pictures is named."""

import re
from collections.abc import Sequence
from typing import Annotated

import numpy as np
from pydantic import Field

from infantsim.contracts import Outcome, ProbeError, Score, Upbringing
from infantsim.lab import answers
from infantsim.lab.meaning import ActivationProbe, EvaluationContext
from infantsim.lab.scoring.arrays import Indices, Mask
from infantsim.lab.scoring.choices import compute_masked_mean
from infantsim.lab.scoring.looking import compute_gaze, hold_peak_activations
from infantsim.lab.settings import LabSettings
from infantsim.lab.stimuli.playing import MARGIN_SAMPLES, LazySequence, play
from infantsim.materials.bank import Clip
from infantsim.materials.language import Language
from infantsim.units import SAMPLE_RATE_HZ, Floats


class LookingWhileListeningSettings(LabSettings):
    """The response model's two parameters are fitted to Peekbank with the learner `developmental`."""

    sensitivity: Annotated[float, Field(gt=0, le=1)] = 0.44
    """The most by which activation changes the rates of gaze shifts, as a fraction of `shift_rate_hz` (fitted)."""
    shift_rate_hz: Annotated[float, Field(ge=0.05, le=10)] = 0.78
    """The rate of gaze shifts between the pictures when neither is activated more (fitted)."""


class LookingWhileListening(ActivationProbe):
    """Two objects, one named: `target_looking` is the share of looking at it, and `reaction_time_ms` the latency.

    Both count from the noun's onset, and are expected values under the response model in `scoring/looking.py`.
    """

    version = 3
    settings_type = LookingWhileListeningSettings
    settings: LookingWhileListeningSettings

    def __init__(self, settings: LookingWhileListeningSettings, upbringing: Upbringing) -> None:
        super().__init__(settings, upbringing)
        self.recorded_words = self.load_recorded_words()

    def evaluate_objects(self, context: EvaluationContext, language: Language) -> Outcome:
        (clips, named, _), _ = self.get_sentences(language)
        learner, settings = context.learner, self.settings
        rows, targets, onsets = self._locate_nouns(clips, named, language)

        def reduce_frames(index: int, frames: Floats) -> Floats:
            onset_s = (MARGIN_SAMPLES + onsets[index]) / SAMPLE_RATE_HZ
            return hold_peak_activations(frames[:, context.object_columns], onset_s, learner.frame_rate_hz)

        played = play(LazySequence(len(rows), lambda i: clips[rows[i]]), context.hearing, context.snr_db)
        activations = answers.activate(learner, played, reduce_frames)
        pairs = np.empty((2, len(self.objects), len(self.objects)))
        for target in range(len(self.objects)):
            tokens = np.flatnonzero(targets == target)
            held = np.stack([activations[token] for token in tokens], axis=1)
            measures = compute_gaze(
                held[..., [target]], held, 1 / learner.n_objects, settings.sensitivity, settings.shift_rate_hz
            )
            pairs[:, target] = [compute_masked_mean(values, ~named[rows[tokens]], 0) for values in measures]
        # Both objects of a pair serve as its target, so a preference for either cancels.
        pairs = (pairs + pairs.transpose(0, 2, 1)) / 2
        looking, times_s = compute_masked_mean(
            pairs, ~np.isnan(pairs) & self.get_distractor_mask(language), 2
        )
        scores = [
            Score.share("target_looking", float(looking.mean()), 0.5),
            Score("reaction_time_ms", 1000 * float(times_s.mean()), None, floor=0.0),
        ]
        trials = self.make_trials("target_looking", looking) + self.make_trials(
            "reaction_time_ms", 1000 * times_s
        )
        return Outcome(scores, trials)

    def _locate_nouns(
        self, clips: Sequence[Clip], named: Mask, language: Language
    ) -> tuple[Indices, Indices, Indices]:
        """Return, for every token of a noun, its clip's index, its object's index and its onset in samples."""
        if self.recorded_words is not None:
            return self.recorded_words.find_onsets()
        rows, targets = np.nonzero(named)
        nouns = self.carriers[language].nouns
        return (
            rows,
            targets,
            np.array(
                [
                    _find_onset(clips[i], nouns[j])
                    for i, j in zip(rows.tolist(), targets.tolist(), strict=True)
                ]
            ),
        )


def _find_onset(clip: Clip, noun: str) -> int:
    """Return the start of the noun's first word. A label may include an elided article, as in "l'eau"."""
    first_word = re.findall(r"\w+", noun.casefold())[0]
    for word in reversed(clip.words):
        if first_word in re.findall(r"\w+", word.label.casefold()):
            return word.start
    raise ProbeError(
        f"The noun {noun!r} is not a word of its test sentence. Separate it by spaces in the carriers."
    )

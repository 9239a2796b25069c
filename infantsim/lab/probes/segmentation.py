"""Segmentation: whether a layer changes at the boundaries of phones, syllables and words."""

from itertools import groupby

import numpy as np

from infantsim.contracts import HearingFilter, Learner, Outcome, ProbeError, Score
from infantsim.lab import answers
from infantsim.lab.base.aligned_speech import AlignedSpeechProbe
from infantsim.lab.scoring import boundaries
from infantsim.lab.scoring.arrays import encode_labels
from infantsim.lab.stimuli.alignments import Unit, split_at_pauses
from infantsim.lab.stimuli.passages import Passages
from infantsim.lab.stimuli.playing import MARGIN_SAMPLES
from infantsim.materials.bank import Interval
from infantsim.materials.language import Language
from infantsim.settings import InputError
from infantsim.units import SAMPLE_RATE_HZ

TOLERANCES_S: dict[Unit, float] = {"phones": 0.02, "syllables": 0.05, "words": 0.05}
MIN_BOUNDARIES = 10
CLIP_STRIDE = 3600.0 * SAMPLE_RATE_HZ
"""Distance between clip onsets on the common timeline. It exceeds the length of any clip."""


class Segmentation(AlignedSpeechProbe):
    """`f_score_phones`, `_syllables` and `_words`, for boundaries within speech. Boundaries at pauses are excluded.

    Chance is the F-score of the learner's boundaries after random shifts. Recordings get the measures that their
    labels allow. A trial is one half of the talkers at one layer.
    """

    def validate_passages(self, passages: Passages, source: str) -> None:
        if not _build_references(passages):
            raise InputError(
                f"{source} needs {MIN_BOUNDARIES} boundaries between phones or words, away from pauses, in both "
                "halves of its speakers (or of one speaker's utterances). Add rows with tier=phone or tier=word."
            )

    def evaluate_language(self, learner: Learner, hearing: HearingFilter, language: Language) -> Outcome:
        played, passages = self.play_stimuli(hearing, language)
        outcome, rate_hz, references = Outcome([]), learner.frame_rate_hz, _build_references(passages)
        origins = [clip * CLIP_STRIDE - MARGIN_SAMPLES for clip in range(len(played))]
        layers = answers.represent(learner, played, lambda _, x: boundaries.compute_change(x, rate_hz))
        for layer, changes in layers.items():
            peaks = boundaries.find_peaks(changes, origins, rate_hz)
            for unit, reference in references.items():
                measure, folds = f"f_score_{unit}", boundaries.cross_validate(peaks, reference)
                true_count, proposal_count, *hits = np.sum([fold[:4] for fold in folds], axis=0).tolist()
                if not proposal_count:
                    raise ProbeError(
                        f"represent (layer {layer}) has collapsed over time: it does not change during speech, "
                        "so it yields no boundary to score."
                    )
                value, chance = (boundaries.compute_f_score(n, proposal_count, true_count) for n in hits)
                outcome.scores.append(Score.share(measure, value, chance, layer))
                outcome.trials.extend(
                    {"item": f"half {number}", "measure": measure, "layer": layer, **_to_columns(fold)}
                    for number, fold in enumerate(folds, 1)
                )
        return outcome


def _to_columns(fold: boundaries.FoldResult) -> dict[str, float]:
    return {
        "value": boundaries.compute_f_score(fold.hits, fold.proposal_count, fold.true_count),
        "precision": fold.hits / max(fold.proposal_count, 1),
        "recall": fold.hits / fold.true_count,
        "boundaries": fold.true_count,
        "proposed": fold.proposal_count,
        "window_s": fold.window_s,
        "lag_s": fold.lag_s,
    }


def _build_references(passages: Passages) -> dict[Unit, boundaries.Reference]:
    """Return a reference per unit with enough boundaries. Spans exclude the tolerance next to pauses."""
    talker_ids = encode_labels([clip.speaker for clip in passages.alignments])
    clip_folds = (talker_ids if talker_ids.any() else np.arange(len(talker_ids))) % 2
    references = {}
    for unit, tokens in passages.tokens.items():
        tolerance = TOLERANCES_S[unit] * SAMPLE_RATE_HZ
        spans, times, counts = [], [], [0, 0]
        for clip, clip_tokens in groupby(tokens, key=lambda token: token.clip):
            for run in split_at_pauses([Interval(*token[1:]) for token in clip_tokens]):
                start, end = run[0].start + tolerance, run[-1].end - tolerance
                onsets = sorted({interval.start for interval in run if start <= interval.start < end})
                if start < end:
                    spans.append((clip * CLIP_STRIDE + start, clip * CLIP_STRIDE + end, clip_folds[clip]))
                    times += [clip * CLIP_STRIDE + onset for onset in onsets]
                    counts[clip_folds[clip]] += len(onsets)
        if min(counts) >= MIN_BOUNDARIES:
            starts, ends, folds = map(np.array, zip(*spans, strict=True))
            references[unit] = boundaries.Reference(starts, ends, folds, np.array(times), tolerance)
    return references

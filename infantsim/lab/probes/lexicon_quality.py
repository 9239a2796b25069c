"""Lexicon quality Q: equation 2 of Räsänen and Khorrami (2019)."""

import numpy as np

from infantsim.contracts import Outcome, Score
from infantsim.lab.meaning import ActivationProbe, EvaluationContext
from infantsim.lab.scoring.arrays import Mask
from infantsim.materials.language import Language
from infantsim.units import Doubles, Floats

SMOOTHING = 0.001
"""Weight of the uniform distribution in every posterior, so that a confident error has a finite cost."""


class LexiconQuality(ActivationProbe):
    """`quality`: the information that an utterance gives the learner about its referent, relative to the maximum."""

    def evaluate_objects(self, context: EvaluationContext, language: Language) -> Outcome:
        namings, _ = self.get_sentences(language)
        quality = compute_quality(context.compute_peak_activations(namings.clips), namings.named)
        score = Score("quality", float(quality.mean()), 0.0, ceiling=1.0)
        return Outcome([score], self.make_trials("quality", quality))


def compute_quality(peaks: Floats, named: Mask) -> Doubles:
    """Return, per word, the mean over its tokens X of log(P(c | X) / P(c)), with the object count as the base.

    P(c | X) is the normalized peaks, and P(c) is their mean with all words equally frequent. A bias toward some
    objects therefore has no effect, and the mean over words is a lower bound on the mutual information.
    """
    object_count, weights = named.shape[1], named / named.sum(axis=0)
    odds = peaks.astype(float).clip(min=0) + np.finfo(float).tiny
    posteriors = (1 - SMOOTHING) * odds / odds.sum(axis=1, keepdims=True) + SMOOTHING / object_count
    prior = weights.mean(axis=1) @ posteriors
    quality: Doubles = (weights * np.log(posteriors / prior)).sum(axis=0) / np.log(object_count)
    return quality

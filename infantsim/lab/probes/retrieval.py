"""Cross-modal retrieval: the image for an utterance among all objects, and the utterance for an image."""

from collections import defaultdict

import numpy as np

from infantsim.contracts import Outcome, Score
from infantsim.lab.meaning import EvaluationContext, MeaningProbe
from infantsim.lab.scoring.choices import compute_recall_at
from infantsim.materials.language import Language

RANKS = (1, 5, 10)


class Retrieval(MeaningProbe):
    """Recall at 1, 5 and 10, from speech to image and back, among one utterance and one image per object.

    In an environment without pictures, labels replace the images, and the measure names contain `label`.
    """

    def evaluate_objects(self, context: EvaluationContext, language: Language) -> Outcome:
        namings, _ = self.get_sentences(language)
        namings = namings.select_clips(namings.named.sum(axis=1) > 0)
        scores = context.match_clips(namings.clips)
        modality = "label" if context.images is None else "image"
        tokens = [np.flatnonzero(column) for column in namings.named.T]
        outcome, recalls, chances = Outcome([]), defaultdict(list), defaultdict(list)
        # With synthetic speech, a pool is one talker with one carrier. Rarer recorded words reuse their tokens.
        for pool in np.stack([np.resize(indices, max(map(len, tokens))) for indices in tokens], axis=1):
            matrix, is_negative = scores[:, pool], ~namings.named[pool]
            targets = matrix.diagonal(axis1=1, axis2=2)
            for direction, candidates, mask in (
                (f"speech_to_{modality}", matrix, is_negative),
                (f"{modality}_to_speech", matrix.mT, is_negative.T),
            ):
                for k in (k for k in RANKS if k < len(self.objects)):
                    measure = f"{direction}_recall_at_{k}"
                    recalls[measure].append(compute_recall_at(k, targets, candidates, mask).mean(axis=0))
                    chances[measure].append(np.minimum(k / (mask.sum(axis=1) + 1), 1))
        for measure, pools in recalls.items():
            chance = float(np.mean(chances[measure]))
            outcome.scores.append(Score.share(measure, float(np.mean(pools)), chance))
            outcome.trials.extend(self.make_trials(measure, np.mean(pools, axis=0)))
        return outcome

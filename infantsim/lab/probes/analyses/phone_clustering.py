"""Clustering of consonants by manner and place of articulation (Alishahi et al. 2017)."""

from collections import Counter

import numpy as np

from infantsim.contracts import HearingFilter, Learner, Outcome
from infantsim.lab.base.aligned_speech import AlignedSpeechProbe
from infantsim.lab.base.analysis import extract_features, extract_log_mel_features
from infantsim.lab.scoring.correlation import (
    compute_adjusted_rand_index,
    compute_spearman,
    compute_type_vectors,
    make_signed_score,
)
from infantsim.lab.stimuli.analyses.consonants import Consonant, classify_consonants
from infantsim.lab.stimuli.passages import Passages
from infantsim.lab.stimuli.playing import play
from infantsim.materials.language import Language
from infantsim.settings import InputError

MIN_TOKENS = 10
MIN_CONSONANTS = 8


class PhoneClustering(AlignedSpeechProbe):
    """`ari_manner` and `ari_place`: the adjusted Rand index between the consonants' classes and Ward clusters.

    `partial_correlation_manner` and `_place` relate two consonants' similarity to their sharing a class, controlling
    for the other feature, voicing, log-Mel similarity and token counts. A trial is one pair at one layer.
    """

    def validate_passages(self, passages: Passages, source: str) -> None:
        consonants = list(_select_consonants(passages).values())
        class_counts = len({c.manner for c in consonants}), len({c.place for c in consonants})
        if len(consonants) < MIN_CONSONANTS or min(class_counts) < 2:
            raise InputError(
                f"{source} has {len(consonants)} consonants in IPA or ARPAbet with {MIN_TOKENS} tokens. "
                f"At least {MIN_CONSONANTS} are required, of several manners and places. Add aligned speech."
            )

    def evaluate_language(self, learner: Learner, hearing: HearingFilter, language: Language) -> Outcome:
        from scipy.cluster.hierarchy import cut_tree, ward

        clips, passages = self.get_stimuli(language)
        played = play(clips, hearing, self.settings.snr_db)
        outcome, consonants = Outcome([]), _select_consonants(passages)
        tokens = [token for token in passages.tokens["phones"] if token.label in consonants]
        labels, type_ids, counts = np.unique(
            [t.label for t in tokens], return_inverse=True, return_counts=True
        )
        first, second = np.triu_indices(len(labels), 1)
        classes = {
            name: np.array([getattr(consonants[x], name) for x in labels]) for name in Consonant._fields
        }
        is_shared = {name: values[first] == values[second] for name, values in classes.items()}
        acoustic_features = extract_log_mel_features(clips, self.settings.snr_db, tokens, "middle")
        acoustic = compute_type_vectors(acoustic_features, type_ids)
        covariates = [
            (acoustic @ acoustic.T)[first, second],
            counts[first] * counts[second],
            is_shared["is_voiced"],
        ]
        for layer, features in extract_features(learner, played, tokens, "middle").items():
            vectors = compute_type_vectors(features, type_ids)
            similarities, tree = (vectors @ vectors.T)[first, second], ward(vectors)
            for name in ("manner", "place"):
                clusters = cut_tree(tree, len(set(classes[name])))[:, 0]
                value = compute_adjusted_rand_index(clusters, classes[name])
                outcome.scores.append(make_signed_score(f"ari_{name}", value, layer))
            for name, other in (("manner", "place"), ("place", "manner")):
                value = compute_spearman(similarities, is_shared[name], [*covariates, is_shared[other]])
                outcome.scores.append(make_signed_score(f"partial_correlation_{name}", value, layer))
            outcome.trials.extend(
                {"item": f"{a}/{b}", "measure": "similarity", "value": value, "layer": layer}
                for a, b, value in zip(labels[first], labels[second], similarities.tolist(), strict=True)
            )
        return outcome


def _select_consonants(passages: Passages) -> dict[str, Consonant]:
    counts = Counter(token.label for token in passages.tokens["phones"])
    return {
        label: value for label, value in classify_consonants(counts).items() if counts[label] >= MIN_TOKENS
    }

"""Pins the scores and trials of every built-in probe on a stub learner whose outputs depend on the audio."""

import hashlib
from itertools import combinations
from statistics import fmean

import gymnasium
import numpy as np
import pytest

from infantsim.contracts import Learner, Upbringing
from infantsim.materials.attributes import COUNTS
from infantsim.registry import ProbeRef
from support.pinning import assert_component_pinned
from support.stub_learners import pass_audio

OBJECTS = ("dog", "ball", "bottle", "cat", "hat", "candy")
CHOICE_TABLE = "word,distractor,prop_target_looking\ndog,ball,0.7\ncat,hat,0.55\nbottle,candy,0.8\n"

CASES = {
    "abx": {"talkers": 2, "language": "en"},
    "cross_situational": {"talkers": 2},
    "decoding": {"talkers": 2, "passages": 8},
    "devbench": {"talkers": 2},
    "distributional_learning": {"talkers": 2},
    "familiar_word_preference": {"talkers": 2},
    "familiar_word_segmentation": {"talkers": 2},
    "gating": {"talkers": 2},
    "grammaticality": {"talkers": 2, "pairs_per_phenomenon": 2},
    "homonyms": {"talkers": 2, "word_pairs": 2},
    "ids_preference": {"talkers": 3, "passages": 3},
    "language_discrimination": {"talkers": 4},
    "lexical_competition": {"talkers": 2},
    "lexicon_quality": {"talkers": 2},
    "lextest": {"talkers": 2, "words": list(OBJECTS)},
    "looking_while_listening": {"talkers": 2},
    "mispronunciation": {"talkers": 2},
    "mutual_exclusivity": {"talkers": 2},
    "phone_clustering": {"talkers": 2, "passages": 8},
    "phone_context_invariance": {"talkers": 2, "passages": 8},
    "phone_selectivity": {"talkers": 2, "passages": 8},
    "phone_time_course": {"talkers": 2, "passages": 8},
    "phonotactic_learning": {"talkers": 2},
    "phonotactic_preference": {"talkers": 2},
    "phonotactic_preference-french": {"talkers": 2, "language": "fr"},
    "plurals": {"talkers": 2},
    "prosodic_boundaries": {"talkers": 2, "sentences": 2},
    "retrieval": {"talkers": 2},
    "retrieval-pictures": {"talkers": 2},
    "segmentation": {"talkers": 2, "passages": 8},
    "semantic_relatedness": {"talkers": 2},
    "spot_the_word": {"talkers": 2, "words_per_band": 4},
    "spot_the_word-substituted": {"talkers": 2, "words_per_band": 2, "pseudo_words": "substituted"},
    "statistical_segmentation": {"talkers": 2},
    "synonyms": {"talkers": 2, "word_pairs": 2},
    "tone_discrimination": {"talkers": 3, "syllables": 3},
    "utterance_decoding": {"talkers": 2, "passages": 8},
    "vowel_discrimination": {"talkers": 3},
    "word_detection": {"talkers": 2},
    "word_importance": {"talkers": 2, "sentences": 2},
    "word_recognition": {"talkers": 2, "snr_db": 10.0},
}


class ProjectionLearner(Learner):
    """Computes every output from a fixed random projection of the log-Mel frames."""

    gains = np.ones(len(OBJECTS), np.float32)

    def __init__(self):
        attended = gymnasium.spaces.Box(0, len(OBJECTS), (400, 1), np.int16)
        super().__init__(None, gymnasium.spaces.Dict(attended=attended), 0, "cpu")

    def hear(self, observation):
        """Make the outputs depend on a session's audio and objects, so that those are pinned too."""
        weights = 1 + np.cos(np.outer(observation["attended"][:, 0], np.arange(len(OBJECTS)))) / 2
        self.gains = self.gains + (weights * np.abs(project_frames(observation))).mean(axis=0) / 10

    def state(self):
        return {}

    def load_state(self, state):
        pass

    def represent(self, clips):
        return {"projection": [project_frames(clip) * self.gains for clip in clips]}

    def match(self, clips):
        return np.stack([project_frames(clip).std(axis=0) * self.gains for clip in clips])

    def match_pictures(self, clips, pictures):
        colors = pictures.reshape(len(pictures), -1)[:, ::97].astype(np.float64)
        return self.match(clips) @ np.cos(np.outer(np.arange(1, len(OBJECTS) + 1), colors.mean(axis=1)))

    def activate(self, clips):
        return [np.square(np.tanh(project_frames(clip) / 3)) for clip in clips]

    def surprise(self, clips):
        return [np.square(project_frames(clip) * self.gains).mean(axis=1) for clip in clips]

    def log_probability(self, clips):
        return -np.array([losses.mean() for losses in self.surprise(clips)])


def project_frames(clip):
    log_mel = clip["log_mel"].astype(np.float64)
    weights = np.random.default_rng(0).standard_normal((log_mel.shape[1], len(OBJECTS)))
    return ((log_mel - log_mel.mean()) / log_mel.std() @ weights / 5).astype(np.float32)


def summarize_trials(trials):
    """Return, by measure, the trial count, the columns, the mean value and a digest of the item names."""
    summary = {}
    # Which words are confused depends on an argmax, so the number of those rows may differ between CPUs.
    for measure in sorted({trial["measure"] for trial in trials} - {"confusion"}):
        rows = [trial for trial in trials if trial["measure"] == measure]
        summary[measure] = {
            "count": len(rows),
            "columns": " ".join(rows[0]),
            "mean": fmean(row["value"] for row in rows),
            "items": hashlib.sha256("\n".join(row["item"] for row in rows).encode()).hexdigest()[:12],
        }
    return summary


@pytest.mark.parametrize("case", CASES)
def test_probe_scores_match_pinned_values(case, tmp_path):
    name, _, variant = case.partition("-")
    settings = dict(CASES[case])
    if name == "devbench":
        (tmp_path / "choices.csv").write_text(CHOICE_TABLE, "utf-8")
        settings["table"] = str(tmp_path / "choices.csv")
    if name == "semantic_relatedness":
        rows = [f"{first},{second},{index}" for index, (first, second) in enumerate(combinations(OBJECTS, 2))]
        (tmp_path / "ratings.csv").write_text("\n".join(["word1,word2,similarity", *rows]), "utf-8")
        settings["table"] = str(tmp_path / "ratings.csv")
    probe_type = ProbeRef(name).load_class()
    upbringing = Upbringing(OBJECTS, pictures=variant == "pictures")
    if name == "plurals":
        upbringing = Upbringing((*OBJECTS[:3], *COUNTS), attributes=tuple(COUNTS))
    probe = probe_type(probe_type.settings_type.from_table(settings), upbringing)
    probe.prepare()
    outcome = probe.run(ProjectionLearner(), pass_audio)
    scores = {
        f"{score.measure}/{score.layer}/{score.test_language}": [
            *(score.value, score.chance, score.variance, score.floor, score.ceiling)
        ]
        for score in outcome.scores
    }
    summary = {"scores": scores, "order": " ".join(scores), "trials": summarize_trials(outcome.trials)}
    # Most scores count comparisons, a few of which rounding can reverse.
    assert_component_pinned(
        ProbeRef(name), variant or "default", summary, rel_tolerance=0.01, abs_tolerance=0.01
    )


def test_every_builtin_probe_is_pinned():
    assert {case.partition("-")[0] for case in CASES} == set(ProbeRef.list_builtin_names())

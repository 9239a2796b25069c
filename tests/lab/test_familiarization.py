"""The familiarization probes, on stub learners with and without each ability."""

import math
from collections import Counter
from dataclasses import replace
from itertools import pairwise

import gymnasium
import numpy as np
import pytest

from infantsim.contracts import Upbringing
from infantsim.dsp.pitch import track_f0
from infantsim.features import log_mel
from infantsim.lab.stimuli import playing
from infantsim.learners.concept_matrix import ConceptMatrix
from infantsim.materials.language import load_language
from infantsim.settings import InputError
from support.probe_helpers import ENVIRONMENT, OBJECT_COUNT, make_probe, write_tone_manifest
from support.stub_learners import StubLearner, get_score, pass_audio

LISTENING_PROBES = {
    "statistical_segmentation": {"talkers": 2},
    "familiar_word_segmentation": {"talkers": 2},
    "phonotactic_learning": {"talkers": 2},
    "language_discrimination": {"talkers": 4},
}
ALL_PROBES = LISTENING_PROBES | {
    name: {"talkers": 2} for name in ("distributional_learning", "cross_situational", "mutual_exclusivity")
}
PLAYED = []
"""The clips that were played since a stub last cleared this list."""


@pytest.fixture(autouse=True)
def record_played_clips(monkeypatch):
    """Let stubs read the labels of the clips. A test observation carries its clip."""
    play_clip = playing.play_clip

    def record_clip(clip, *arguments):
        PLAYED.append(clip)
        return play_clip(clip, *arguments) | {"clip": clip}

    monkeypatch.setattr(playing, "play_clip", record_clip)
    yield
    PLAYED.clear()


def run_small_probe(name, learner, environment=ENVIRONMENT, **settings):
    return make_probe(name, environment, **ALL_PROBES[name] | settings).run(learner, pass_audio)


def list_labels(clip, tier="words"):
    return [span.label.lower() for span in getattr(clip, tier)]


class CountingLearner(StubLearner):
    """Counts the features of the clips that it hears. Its loss is their mean negative log count."""

    def __init__(self, list_features):
        super().__init__(OBJECT_COUNT)
        self.list_features, self.counts = list_features, Counter()

    def wake(self, day):
        PLAYED.clear()

    def sleep(self):
        self.counts.update(feature for clip in PLAYED for feature in self.list_features(clip))

    def surprise(self, clips):
        losses = [
            -np.mean([math.log1p(self.counts[feature]) for feature in self.list_features(played["clip"])])
            + len(played["audio"]) * 1e-7
            + played["log_mel"].mean() * 1e-2
            for played in clips
        ]
        return [np.full(len(played["log_mel"]), loss) for played, loss in zip(clips, losses, strict=True)]


def list_syllable_pairs(clip):
    return list(pairwise(list_labels(clip)))


def list_phone_positions(clip):
    return list(enumerate(list_labels(clip, "phones")))


def list_phones(clip):
    return list_labels(clip, "phones")


@pytest.mark.parametrize(
    ("name", "list_features", "expected_sign"),
    [
        ("statistical_segmentation", list_syllable_pairs, 1),
        ("familiar_word_segmentation", list_labels, -1),
        ("phonotactic_learning", list_phone_positions, 1),
        ("language_discrimination", list_phones, 1),
    ],
)
def test_learner_with_ability_has_lower_loss_for_familiar_clips(name, list_features, expected_sign):
    learner = CountingLearner(list_features)
    (score,) = run_small_probe(name, learner).scores
    assert (score.measure, score.chance, score.test_language) == ("effect_size", 0, "en")
    assert expected_sign * score.value > 2
    assert not learner.counts


@pytest.mark.parametrize(
    ("name", "list_features"),
    [("statistical_segmentation", list_labels), ("phonotactic_learning", list_phones)],
)
def test_frequencies_without_order_give_no_effect(name, list_features):
    assert get_score(run_small_probe(name, CountingLearner(list_features)), "effect_size") == pytest.approx(
        0, abs=0.05
    )


class BiasedLearner(StubLearner):
    """Learns nothing. Its outputs depend on the audio, and it strongly prefers some objects."""

    def surprise(self, clips):
        return [clip["log_mel"][:, 5] for clip in clips]

    def represent(self, clips):
        return {"input": [clip["log_mel"] for clip in clips]}

    def match(self, clips):
        return np.stack(
            [clip["log_mel"].mean(axis=0)[:OBJECT_COUNT] * np.arange(OBJECT_COUNT) for clip in clips]
        )


@pytest.mark.parametrize("name", ALL_PROBES)
def test_counterbalancing_cancels_every_fixed_bias(name):
    for score in run_small_probe(name, BiasedLearner(OBJECT_COUNT)).scores:
        assert score.value == pytest.approx(0, abs=1e-6)


def test_saffran_stream_has_only_statistical_cues():
    (lists, test_clips, _), _ = make_probe("statistical_segmentation", talkers=2).get_stimuli(
        load_language("en")
    )
    for (stream,), words in zip(lists, (test_clips[:4], test_clips[4:]), strict=True):
        counts = Counter(list_syllable_pairs(stream))
        assert len(stream.audio) == pytest.approx(120 * 16_000, rel=0.001)
        assert {counts[pair] for word in words for pair in list_syllable_pairs(word)} == {45}
        assert sorted(counts.values()) == [14] + [15] * 11 + [45] * 8
    hz = track_f0(np.concatenate([clip.audio for clip in test_clips[:4]]))
    assert np.ptp(np.quantile(np.log2(hz[hz > 0]), [0.1, 0.9])) < 1 / 12


class CategoryLearner(CountingLearner):
    """Represents a step of the continuum by the nearest peak of the frequencies that it has heard."""

    def represent(self, clips):
        counts = np.array([self.counts[str(step)] for step in range(1, 9)])
        peaks = np.flatnonzero(counts == counts.max()) + 1
        frames = []
        for played in clips:
            angle = peaks[np.abs(peaks - int(*list_labels(played["clip"]))).argmin()] / 10
            noise = 1e-3 * played["log_mel"][:, :2]
            frames.append(np.array([np.cos(angle), np.sin(angle)]) + noise)
        return {"categories": frames}


def test_category_learner_discriminates_better_after_bimodal_exposure():
    outcome = run_small_probe("distributional_learning", CategoryLearner(list_labels))
    assert get_score(outcome, "effect_size", layer="categories") > 10


def test_continuum_steps_are_ordered_and_tested_steps_are_equally_frequent():
    heard = []

    class Recorder(BiasedLearner):
        def wake(self, day):
            PLAYED.clear()

        def sleep(self):
            heard.append(Counter(label for clip in PLAYED for label in list_labels(clip)))

    probe = make_probe("distributional_learning", talkers=2)
    probe.run(Recorder(), pass_audio)
    assert [[counts[step] for step in "123678"] for counts in heard[:2]] == [
        [6, 24, 12, 12, 24, 6],
        [6, 6, 12, 12, 6, 6],
    ]
    for blocks in probe.get_stimuli(load_language("en")).values():
        first, *others = (log_mel(clip.audio / 20) for clip in blocks[0].steps)
        assert (np.diff([np.abs(frames - first).sum() for frames in others]) > 0).all()


class AssociativeLearner(StubLearner):
    """Counts word-object co-occurrences. With `is_exclusive`, a new word matches the objects without a name."""

    def __init__(self, *, is_exclusive):
        super().__init__(OBJECT_COUNT)
        self.is_exclusive, self.counts = is_exclusive, {}

    def hear(self, observation):
        clip = PLAYED[-2]  # the last one is the background that completes the step
        for word in list_labels(clip):
            self.counts.setdefault(word, np.zeros(OBJECT_COUNT + 1))[np.unique(observation["attended"])] += 1

    def match(self, clips):
        unknown = -sum(self.counts.values()) * self.is_exclusive
        rows = [self.counts.get(*list_labels(played["clip"]), unknown) for played in clips]
        return np.stack(rows)[:, 1:] + np.cos(np.arange(OBJECT_COUNT))


@pytest.mark.parametrize("is_exclusive", [False, True])
def test_mutual_exclusivity_requires_more_than_association(is_exclusive):
    outcome = run_small_probe("mutual_exclusivity", AssociativeLearner(is_exclusive=is_exclusive))
    assert get_score(outcome, "effect_size_taught") > 4
    effect = get_score(outcome, "effect_size")
    assert effect > 4 if is_exclusive else effect == pytest.approx(0, abs=1e-6)


def test_cross_situational_learning_by_counts_and_from_audio():
    assert (
        get_score(run_small_probe("cross_situational", AssociativeLearner(is_exclusive=False)), "effect_size")
        > 4
    )
    space = gymnasium.spaces.Dict(attended=gymnasium.spaces.Box(0, 6, (400, 1), np.int16))
    learner = ConceptMatrix(ConceptMatrix.settings_type(lags=3), space, 0, "cpu")
    outcome = run_small_probe("cross_situational", learner, Upbringing(ENVIRONMENT.objects[:6]))
    assert get_score(outcome, "effect_size") > 1
    assert not learner.counts.any()


def make_list_rows():
    return [
        {"hz": hz, "seconds": 0.3 + 0.1 * index, "phase": phase, "list": name}
        for name, hz in (("A", 400), ("b", 2000))
        for index, phase in enumerate(["Familiarisation", "test", "test"])
    ]


def list_pitches(clip):
    return [round(np.abs(np.fft.rfft(clip.audio)).argmax() * 16_000 / len(clip.audio), -2)]


def test_recorded_lists_are_counterbalanced(tmp_path):
    rows = [row | {"Item": f"word {i}" * (row["phase"] == "test")} for i, row in enumerate(make_list_rows())]
    stimuli = write_tone_manifest(tmp_path, rows)
    outcome = run_small_probe("statistical_segmentation", CountingLearner(list_pitches), stimuli=stimuli)
    assert get_score(outcome, "effect_size") > 10
    assert Counter(trial["status"] for trial in outcome.trials) == {"familiar": 4, "novel": 4}
    assert {trial["item"] for trial in outcome.trials} == {"word 1", "word 2", "word 4", "word 5"}


@pytest.mark.parametrize(
    ("name", "rows", "message"),
    [
        ("phonotactic_learning", make_list_rows()[1:], "needs rows with list=a in both phases"),
        ("phonotactic_learning", make_list_rows()[:2] + make_list_rows()[3:5], "too few test rows"),
        ("phonotactic_learning", [row | {"list": "c"} for row in make_list_rows()], "list='c' is invalid"),
        ("cross_situational", make_list_rows(), "only synthetic speech"),
    ],
)
def test_invalid_recorded_designs_are_rejected(tmp_path, name, rows, message):
    with pytest.raises(InputError, match=message):
        make_probe(name, stimuli=write_tone_manifest(tmp_path, rows))


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("distributional_learning", {"language": "fr"}, "no built-in stimuli for language=fr"),
        ("language_discrimination", {"other_language": "en"}, "also a test language"),
        ("language_discrimination", {"talkers": 5}, "multiple of 2"),
        ("mutual_exclusivity", {}, "at least 6 objects"),
    ],
)
def test_invalid_settings_are_rejected(name, settings, message):
    with pytest.raises(InputError, match=message):
        make_probe(name, replace(ENVIRONMENT, objects=("dog", "cat")), **settings)


def test_familiar_word_preference_requires_word_forms_and_not_phones():
    language = load_language("en")
    probe = make_probe("familiar_word_preference", talkers=2, prefers="predictable")
    clips, stimuli = probe.get_stimuli(language)
    words = [clip for clip, stimulus in zip(clips, stimuli, strict=True) if stimulus.category == "familiar"]
    effects = []
    for list_features in (list_labels, list_phones):
        learner = CountingLearner(list_features)
        learner.counts.update(feature for clip in words for feature in list_features(clip))
        effects.append(get_score(probe.run(learner, pass_audio), "effect_size"))
    assert effects[0] > 5
    assert abs(effects[1]) < 0.2

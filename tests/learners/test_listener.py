"""The default learner: causality, learning, counters, precision and gaze."""

import csv

import gymnasium
import numpy as np
import pytest
import torch

from infantsim.contracts import Upbringing
from infantsim.lab.probes.word_recognition import WordRecognition
from infantsim.learners.base import DivergedError
from infantsim.learners.layers.listener_network import ANCHOR_STRIDE, CODE_STRIDE, PredictionModule
from infantsim.learners.listener import Listener
from infantsim.seeds import generator
from infantsim.settings import InputError
from support import toy_words as toy
from support.stub_learners import pass_audio

CLIPS, LABELS = toy.make_test_clips()
BUFFER_NAMES = ("background", "familiarity", "mastery", "variation")
SILENT_STEP = {"log_mel": np.full((10, 40), -8, np.float32), "attended": np.zeros((10, 1), np.int16)}


def make_listener(**settings):
    return toy.make_learner(Listener, **settings)


@pytest.fixture(scope="module")
def trained_listener():
    return toy.train_days(make_listener(), range(25))


def compute_frame_outputs(learner, log_mel):
    clips = [{"log_mel": log_mel}]
    outputs = learner.represent(clips) | {
        "activate": learner.activate(clips),
        "surprise": learner.surprise(clips),
    }
    return {name: frames for name, (frames,) in outputs.items()}


def find_changed_modules(learner, initial_weights):
    initial, current = initial_weights["settled"], learner.weights()["settled"]
    return {name.split(".")[0] for name in current if not torch.equal(current[name], initial[name])}


@pytest.mark.parametrize("prefix_frames", [2, 40, 42])
def test_frame_outputs_are_causal(trained_listener, prefix_frames):
    log_mel = toy.make_utterance(generator("causal"), 0, 90)
    perturbed = np.concatenate([log_mel[:prefix_frames], log_mel[prefix_frames:] + 3])
    expected, prefix = compute_frame_outputs(trained_listener, log_mel), slice(prefix_frames // 2)
    for variant in (perturbed, log_mel[:prefix_frames]):
        for name, output in compute_frame_outputs(trained_listener, variant).items():
            np.testing.assert_allclose(output[prefix], expected[name][prefix], atol=1e-4, err_msg=name)
    for name, output in compute_frame_outputs(trained_listener, perturbed).items():
        assert np.abs(output - expected[name]).max() > 1e-2, name


@pytest.mark.parametrize("frame_count", [1, 7, 100])
def test_strided_prediction_equals_subsampled_full_output(frame_count):
    module = PredictionModule()
    features = torch.from_numpy(generator("sound").standard_normal((2, frame_count, 80), np.float32))
    strides = (CODE_STRIDE, ANCHOR_STRIDE)
    for strided, full, stride in zip(module(features, True), module(features), strides, strict=True):
        torch.testing.assert_close(strided, full[:, ::stride])


def test_activate_detects_named_object_and_rejects_noise():
    """Augmentation is off, because it can make two of the toy words confusable."""
    learner = toy.train_days(make_listener(augment=False), range(25))
    peaks = np.array([frames.max(axis=0) for frames in learner.activate(CLIPS)])
    assert ((peaks > 0.3) == (LABELS[:, None] == np.arange(toy.OBJECT_COUNT))).all(axis=1).mean() >= 0.9
    noise = generator("noise").normal(toy.NOISE_LEVEL, 0.5, (200, 40)).astype(np.float32)
    assert learner.activate([{"log_mel": noise}])[0].max() < 0.3


def test_log_probability_prefers_trained_words_to_reversed_words(trained_listener):
    reversed_clips = [{"log_mel": clip["log_mel"][::-1]} for clip in CLIPS]
    control = toy.train_days(make_listener(prediction=False), range(2))
    log_probabilities = trained_listener.log_probability(CLIPS)
    assert (log_probabilities > trained_listener.log_probability(reversed_clips)).mean() >= 0.9
    assert (log_probabilities > control.log_probability(CLIPS)).all()


def test_stored_spans_are_invariant_to_input_gain():
    def get_stored_levels(gain):
        learner = make_listener()
        for step in toy.make_day(0):
            learner.hear(step | {"log_mel": step["log_mel"] + np.float32(gain)})
        learner.sleep()
        return learner.state()["memory"]["levels"].astype(int)

    baseline, amplified = get_stored_levels(0), get_stored_levels(6)
    assert len(baseline) > 1000 and np.abs(baseline - amplified).max() <= 1


def test_prediction_and_association_losses_train_disjoint_modules():
    prediction_only, association_only = make_listener(), make_listener(prediction=False)
    initial_weights = prediction_only.weights()
    for observation in toy.make_day(0):
        prediction_only.hear(observation | {"attended": np.zeros_like(observation["attended"])})
    prediction_only.sleep()
    assert find_changed_modules(prediction_only, initial_weights) == {"background", "prediction"}
    toy.train_days(association_only, [0])
    assert find_changed_modules(association_only, initial_weights) == {
        *BUFFER_NAMES,
        "association",
        "objects",
    }


def test_listener_learns_rare_words_under_skewed_frequencies():
    learner = toy.train_days(make_listener(), range(20), rates=[0.76, 0.06, 0.06, 0.06, 0.06])
    assert (learner.match(CLIPS).argmax(axis=1) == LABELS).mean() >= 0.9


@pytest.mark.parametrize("replay", [0, 3])
def test_effort_counts_frames_spans_and_replays(replay):
    learner = toy.train_days(make_listener(replay=replay), range(2))
    effort = learner.effort()
    assert (effort["frames"], effort["spans"], effort["replays"]) == (3200, 40, 40 * replay)
    assert len(learner.replay_buffer) == (40 if replay else 0)


@pytest.mark.parametrize(("pictures", "expected"), [(False, 5), (True, 15)])
def test_default_replay_depends_on_pictures(pictures, expected):
    learner = toy.train_days(make_listener(pictures=pictures), [0], namings=5, pictures=pictures)
    assert learner.effort()["replays"] == expected


@pytest.mark.parametrize(("precision", "bfloat16_fraction"), [("float32", 0), ("bfloat16", 1)])
def test_precision_setting_is_applied_and_counted(precision, bfloat16_fraction):
    learner, dtypes = make_listener(precision=precision), set()
    learner.network.association.blocks[0].register_forward_hook(
        lambda _, __, output: dtypes.add(output.dtype)
    )
    effort = toy.train_days(learner, [0], namings=5).effort()
    assert dtypes == {getattr(torch, precision)}
    assert effort["updates"] > 0 and effort["bfloat16_updates"] == bfloat16_fraction * effort["updates"]


def test_nan_input_raises_diverged_error():
    step = {"log_mel": np.full((200, 40), np.nan, np.float32), "attended": np.zeros((200, 1), np.int16)}
    with pytest.raises(DivergedError, match="prediction loss became nan"):
        make_listener().hear(step)


def test_match_pictures_requires_training_with_pictures(trained_listener):
    with pytest.raises(InputError, match="pictures = true"):
        trained_listener.match_pictures(CLIPS, np.zeros((1, 64, 64, 3), np.uint8))


@pytest.mark.parametrize(("attention", "day_count", "expected"), [(0.5, 91, 1.0), (0, 30, 0.5)])
@pytest.mark.slow
def test_recorded_words_generalize_to_new_talker_only_with_attention(
    reference_data, tmp_path, attention, day_count, expected
):
    """Hold out one talker of the training split, so that the test talker stays unused."""
    directory = reference_data / "fsdd"
    with (directory / "train.csv").open(encoding="utf-8") as file:
        rows = [(directory / row["file"], row["speaker"], row["object"]) for row in csv.DictReader(file)]
    for filename, is_held_out in (("train.csv", False), ("held_out.csv", True)):
        with (tmp_path / filename).open("w", encoding="utf-8", newline="") as file:
            split_rows = [row for row in rows if (row[1] == "lucas") == is_held_out]
            csv.writer(file).writerows([("file", "speaker", "object"), *split_rows])
    settings = {"naming_rates": "uniform", "sample": 0.2, "attention": attention, "features": "log_mel"}
    env = gymnasium.make("infantsim/Home-v0", recordings=str(tmp_path / "train.csv"), **settings).unwrapped
    learner = Listener(Listener.settings_type(), env.observation_space, 0, "cpu")
    for day in range(day_count):
        observation, terminated = env.reset(seed=0, options={"day": day})[0], False
        learner.hear(observation)
        while not terminated:
            observation, _, terminated, _, _ = env.step(0)
            learner.hear(observation)
        learner.sleep()
    probe_settings = WordRecognition.settings_type.from_table(
        {"stimuli": "held_out.csv"}, base_directory=tmp_path
    )
    scores = WordRecognition(probe_settings, env.settings.upbringing()).run(learner, pass_audio).scores
    accuracy = next(score.value for score in scores if score.measure == "accuracy")
    assert accuracy == pytest.approx(expected, abs=0.15)


def test_hear_returns_no_gaze_by_default():
    assert make_listener().hear(toy.make_day(0)[0]) is None


def test_curious_gaze_prefers_unlearned_word_and_random_gaze_is_uniform():
    state = toy.train_days(make_listener(), range(12), attention=1, rates=[0.25, 0.25, 0, 0.25, 0.25]).state()
    fractions = {}
    for gaze in ("curious", "random"):
        learner, object_ids = make_listener(gaze=gaze, prediction=False), []
        learner.load_state(state)
        for _ in range(200):
            object_ids.append(learner.hear(SILENT_STEP))
            assert learner.hear(SILENT_STEP) == object_ids[-1]
            learner.sleep()
        fractions[gaze] = np.bincount(object_ids, minlength=toy.OBJECT_COUNT + 1) / len(object_ids)
    assert fractions["curious"][3] > 0.8
    np.testing.assert_allclose(fractions["random"], [0, *[0.2] * toy.OBJECT_COUNT], atol=0.1)


def test_gaze_is_resampled_after_every_span():
    learner = make_listener(gaze="random")
    assert {learner.hear(observation) for observation in toy.make_day(0, namings=100)} == {1, 2, 3, 4, 5}


def test_settings_reject_learner_gaze_with_pictures():
    with pytest.raises(InputError, match=r"learner\.gaze"):
        Listener.settings_type(gaze="curious").check_upbringing(Upbringing(("cup", "dog"), pictures=True))

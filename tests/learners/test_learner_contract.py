"""The `Learner` contract, checked on every built-in learner and on the example plugin."""

import copy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from infantsim.contracts import CAPABILITY_METHODS
from infantsim.learners.specs import SPECS
from infantsim.registry import LearnerRef
from infantsim.seeds import generator
from infantsim.store.checkpoints import load_state, save_state
from support import toy_words as toy
from support.marks import mark_slow

EXAMPLES_DIRECTORY = Path(__file__).parents[2] / "examples"
CASES = {learner_id: (learner_id, {}) for learner_id, spec in SPECS.items() if not spec.is_frozen} | {
    "vgs": ("vgs", {"pictures": True, "self_supervision": "masked"}),
    "video_vgs": ("video_vgs", {"pictures": "video", "replay": 1}),
    "visual_tags": ("visual_tags", {"pictures": True, "replay": 2}),
    "transcript_vgs": ("transcript_vgs", {"pictures": True, "replay": 1, "vocabulary_size": 16}),
    "developmental": ("developmental", {"encoding_ceiling": 1, "divided_attention": False, "replay": 1}),
    "unit_lm": ("unit_lm", {"encoder": "apc"}),
    "listener_pictures": ("listener", {"pictures": True}),
    "cpc_waveform_oracle_replay": (
        "cpc",
        {
            "input": "waveform",
            "replay": 1,
            "memory_mb": 1,
            "speech_only": True,
            "same_speaker_negatives": True,
        },
    ),
    "example": ("my_learner.py:MyLearner", {}),
}
IMAGES = toy.make_test_images()
CLIPS = [
    toy.make_clip(toy.make_utterance(generator("clip", length), length % toy.OBJECT_COUNT, 400)[:length])
    | toy.make_transcript(length % toy.OBJECT_COUNT, length)
    for length in (61, 1, 400, 64, 2, 63, 130, 7)
]


class LearnerCase:
    """A learner class with its settings and the matching toy input."""

    def __init__(self, learner_id, settings):
        self.learner_type = LearnerRef.from_id(learner_id, EXAMPLES_DIRECTORY, "learner.id").load_class()
        self.settings, self.has_pictures = settings, settings.get("pictures", False)
        self.is_grounded = bool(self.learner_type.abilities() & {"match", "match_pictures"})

    def make_learner(self, seed=0, **settings):
        return toy.make_learner(self.learner_type, seed, **self.settings | settings)

    def make_day(self, day, **day_options):
        return toy.make_day(day, pictures=self.has_pictures, **day_options)

    def train_days(self, learner, days, **day_options):
        return toy.train_days(learner, days, pictures=self.has_pictures, **day_options)

    def match_clips(self, learner, clips):
        return learner.match_pictures(clips, IMAGES) if self.has_pictures else learner.match(clips)

    def compute_outputs(self, learner, clips=CLIPS):
        """Return the per-clip outputs of every capability, by capability or layer name."""
        outputs = {}
        for capability in learner.abilities() - {"match_pictures", "match"}:
            arguments = [toy.make_videos(IMAGES)] if capability == "match_videos" else []
            output = getattr(learner, capability)(clips, *arguments)
            outputs |= output if capability == "represent" else {capability: output}
        return outputs | ({"match": self.match_clips(learner, clips)} if self.is_grounded else {})

    def require_object_labels(self):
        if self.has_pictures or not self.is_grounded:
            pytest.skip("the learner does not train on object labels")


@pytest.fixture(scope="module", params=CASES)
def case(request):
    return LearnerCase(*CASES[request.param])


@pytest.fixture(scope="module")
def trained_learner(case):
    return case.train_days(case.make_learner(), range(16 if case.is_grounded else 2))


def is_identical(first, second):
    """Return whether two nested states or outputs are exactly equal."""
    if isinstance(first, dict):
        return first.keys() == second.keys() and all(is_identical(first[key], second[key]) for key in first)
    if isinstance(first, list | tuple):
        return len(first) == len(second) and all(map(is_identical, first, second))
    return np.array_equal(first, second)


def round_trip_state(state, directory):
    save_state(state, directory / "state")
    return load_state(directory / "state")


def test_grounded_learner_learns_toy_words(case, trained_learner):
    if not case.is_grounded:
        pytest.skip("the learner is self-supervised only")
    clips, labels = toy.make_test_clips()
    assert toy.compute_accuracy(case.match_clips(trained_learner, clips), labels) >= 0.95


@pytest.mark.slow
def test_learner_resolves_referential_ambiguity(case):
    case.require_object_labels()
    learner = toy.train_days(case.make_learner(slots=2), range(16), slots=2, attention=1)
    clips, labels = toy.make_test_clips()
    assert toy.compute_accuracy(learner.match(clips), labels) >= 0.9


def test_training_is_invariant_to_slot_order(case):
    case.require_object_labels()
    control, shuffled = case.make_learner(slots=3), case.make_learner(slots=3)
    for observation in toy.make_day(0, slots=3):
        control.hear(observation)
        shuffled.hear(
            observation | {"attended": generator("slots").permuted(observation["attended"], axis=1)}
        )
    control.sleep()
    shuffled.sleep()
    assert is_identical(control.state(), shuffled.state())


@pytest.mark.parametrize("day_count", [2, *mark_slow(0)])
def test_resumed_training_equals_uninterrupted_training(case, day_count, tmp_path):
    uninterrupted = case.train_days(case.make_learner(), range(day_count))
    resumed = case.make_learner(seed=99)
    resumed.load_state(round_trip_state(uninterrupted.state(), tmp_path))
    resumed.rng.bit_generator.state = uninterrupted.rng.bit_generator.state
    for learner in (uninterrupted, resumed):
        case.train_days(learner, [5, 6])
    assert is_identical(uninterrupted.state(), resumed.state())
    assert is_identical(case.compute_outputs(uninterrupted), case.compute_outputs(resumed))
    assert uninterrupted.effort() == resumed.effort()


def test_load_weights_reproduces_outputs(case, trained_learner, tmp_path):
    restored = case.make_learner(seed=99)
    restored.load_weights(round_trip_state(trained_learner.weights(), tmp_path))
    assert is_identical(case.compute_outputs(restored), case.compute_outputs(trained_learner))


def test_state_shares_no_memory_with_learners(case):
    source, target = case.train_days(case.make_learner(), [0]), case.make_learner()
    state = source.state()
    expected = copy.deepcopy(state)
    target.load_state(state)
    for learner in (source, target):
        case.train_days(learner, [1])
    assert is_identical(state, expected)


def test_training_depends_on_seed_and_not_on_global_rng(case):
    def compute_state(seed, global_seed):
        global_state = torch.manual_seed(global_seed).get_state()
        state = case.train_days(case.make_learner(seed), [0]).state()
        assert torch.equal(global_state, torch.get_rng_state())
        return state

    state = compute_state(1, 0)
    assert is_identical(state, compute_state(1, 1))
    assert not is_identical(state, compute_state(2, 0))


def test_inference_between_steps_does_not_affect_training(case):
    control, probed = case.make_learner(), case.make_learner()
    for step, observation in enumerate(case.make_day(0, namings=35)):
        control.hear(observation)
        probed.hear(observation)
        if step % 10 == 0:
            case.compute_outputs(probed)
    control.sleep()
    probed.sleep()
    assert is_identical(control.state(), probed.state())
    assert control.rng.random() == probed.rng.random()


def test_outputs_are_independent_of_batch_and_padding(case, trained_learner):
    batched = case.compute_outputs(trained_learner)
    for index, clip in enumerate(CLIPS):
        for name, (single,) in case.compute_outputs(trained_learner, [clip]).items():
            np.testing.assert_allclose(single, batched[name][index], atol=2e-4, err_msg=name)


def test_learner_neither_mutates_nor_aliases_inputs(case):
    control, learner = case.train_days(case.make_learner(), [0]), case.make_learner()
    for observation in case.make_day(0):
        expected = copy.deepcopy(observation)
        learner.hear(observation)
        assert is_identical(observation, expected)
        for array in observation.values():
            array[...] = 1  # like an environment that reuses its buffers
    learner.sleep()
    assert is_identical(control.state(), learner.state())
    clips = copy.deepcopy(CLIPS)
    case.compute_outputs(control, clips)
    assert is_identical(clips, CLIPS)


@pytest.mark.parametrize("is_trained", [False, True])
def test_outputs_are_finite_with_expected_shapes(case, trained_learner, is_trained):
    learner = trained_learner if is_trained else case.make_learner()
    extremes = [toy.make_clip(np.full((50, 40), level, np.float32)) for level in (-14, 20)]
    clips = CLIPS + [clip | {"transcript": np.zeros(50, np.int32)} for clip in extremes]
    for name, output in case.compute_outputs(learner, clips).items():
        for clip, values in zip(clips, output, strict=True):
            assert np.isfinite(values).all() and values.dtype == np.float32, name
            if name in ("match", "match_videos"):
                assert values.shape == (toy.OBJECT_COUNT,)
            elif name == "log_probability":
                assert values.shape == ()
            else:
                assert len(values) == np.ceil(len(clip["log_mel"]) * learner.frame_rate_hz / 100), name
            if name == "activate":
                assert values.shape[1] == learner.n_objects
                np.testing.assert_array_equal(values, values.clip(0, 1))


def test_outputs_stay_finite_after_empty_silent_and_saturated_days(case):
    learner = case.make_learner()
    learner.sleep()
    for level in (-14, 20, -14):
        for observation in case.make_day(0, namings=5):
            learner.hear(observation | toy.make_clip(np.full_like(observation["log_mel"], level)))
        learner.sleep()
    outputs = case.compute_outputs(learner).values()
    assert all(np.isfinite(values).all() for output in outputs for values in output)


def test_bfloat16_training_runs_on_any_cpu(case):
    if "precision" not in case.learner_type.settings_type.model_fields:
        pytest.skip("the learner has no precision setting")
    effort = case.train_days(case.make_learner(precision="bfloat16"), [0], namings=5).effort()
    assert effort["bfloat16_updates"] == effort["updates"] > 0


@pytest.mark.slow
def test_state_size_is_bounded(case, tmp_path):
    settings = {"memory_mb": 1} if "memory_mb" in case.learner_type.settings_type.model_fields else {}
    learner, sizes_bytes = case.make_learner(**settings), []
    for day in range(2):
        case.train_days(learner, [day], namings=80 if case.has_pictures else 320)
        save_state(learner.state(), tmp_path / "state")
        sizes_bytes.append((tmp_path / "state").stat().st_size)
    assert sizes_bytes[1] - sizes_bytes[0] < 100_000  # one day of input is about 1 MB


@pytest.mark.cuda
def test_state_transfers_between_cpu_and_gpu(case, trained_learner, tmp_path):
    gpu_learner, cpu_learner = case.make_learner(device="cuda"), case.make_learner()
    gpu_learner.load_state(round_trip_state(trained_learner.state(), tmp_path))
    cpu_outputs = case.compute_outputs(trained_learner)
    for name, output in case.compute_outputs(gpu_learner).items():
        for actual, expected in zip(output, cpu_outputs[name], strict=True):
            np.testing.assert_allclose(actual, expected, atol=0.05, err_msg=name)
    cpu_learner.load_state(round_trip_state(case.train_days(gpu_learner, [20, 21]).state(), tmp_path))
    clips, labels = toy.make_test_clips()
    final_outputs = case.compute_outputs(case.train_days(cpu_learner, [22]))
    assert any(not np.array_equal(output[0], cpu_outputs[name][0]) for name, output in final_outputs.items())
    assert not case.is_grounded or toy.compute_accuracy(case.match_clips(cpu_learner, clips), labels) >= 0.95


@pytest.mark.parametrize("learner_id", SPECS)
def test_spec_matches_learner_class(learner_id):
    learner_type = LearnerRef(learner_id).load_class()
    assert SPECS[learner_id].settings_type is learner_type.settings_type
    assert SPECS[learner_id].capabilities == learner_type.abilities() <= set(CAPABILITY_METHODS)
    assert SPECS[learner_id].is_frozen == learner_type.is_frozen
    assert LearnerRef(learner_id).version == vars(learner_type.settings_type)["version"]


def test_specs_and_settings_import_without_torch():
    code = "import sys, infantsim.learners.specs, infantsim.learners.settings; print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"

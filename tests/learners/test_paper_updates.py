"""The updates of the papers' learners: blocks, cohorts, batch sizes, fake tensors and CUDA graphs."""

import math

import numpy as np
import pytest
import torch

from infantsim.config.loader import load_scenario
from infantsim.learners import apc, cpc, vgs
from infantsim.learners.base import DivergedError
from infantsim.learners.layers import clustering
from infantsim.learners.training import picture_learner
from infantsim.registry import LearnerRef
from infantsim.settings import InputError
from infantsim.store.automatic import query_hardware
from support import learner_devices as devices
from support import toy_words as toy
from support.marks import mark_slow

PUBLISHED = {"size": "published"}
PICTURES = {"pictures": True}
BIASES = {"speech_only": True, "pitch_augmentation": True, "room_augmentation": True, "replay": 1}
SPEAKER_NEGATIVES = {"negatives_from": "batch", "same_speaker_negatives": True}
SMALL_CASES = [
    ("apc", BIASES),
    ("cpc", {"negatives_from": "batch", "categories": 4}),
    ("cpc", BIASES | SPEAKER_NEGATIVES),
    ("stela", {"input": "waveform"} | BIASES),
    ("masked_prediction", {"categories": 4}),
    ("crnn", {"replay": 1}),
    ("vgs", PICTURES | {"self_supervision": "masked", "replay": 1}),
    ("video_vgs", {"pictures": "video", "replay": 1}),
    ("visual_tags", PICTURES | {"replay": 1}),
    ("transcript_vgs", PICTURES | {"replay": 1}),
]
OTHER_CASES = [
    ("apc", PUBLISHED),
    ("cpc", PUBLISHED | {"input": "log_mel", "negatives_from": "window"}),
    ("stela", PUBLISHED | SPEAKER_NEGATIVES),
    ("crnn", PUBLISHED | {"variant": "prediction", "optimiser": "adam"}),
    ("crnn", {"variant": "pretrained", "augment": False}),
    ("crnn", {"variant": "no_bottleneck", "kernel_frames": 1}),
    ("crnn", {"variant": "no_autoencoder"}),
    ("vgs", PICTURES | PUBLISHED | {"loss": "margin", "optimiser": "adam"}),
    ("vgs", PICTURES | PUBLISHED | {"speech_encoder": "recurrent", "optimiser": "adam"}),
    ("vgs", PICTURES | {"speech_encoder": "recurrent", "self_supervision": "predictive"}),
    ("vgs", PICTURES | {"speech_encoder": "recurrent_attention"}),
    ("vgs", PICTURES | {"speech_encoder": "transformer", "self_supervision": "wav2vec2"}),
]


def load_type(learner_id):
    return LearnerRef(learner_id).load_class()


def make_learners(learner_id, count, **settings):
    settings = {"precision": "float32"} | settings
    return [toy.make_learner(load_type(learner_id), seed, **settings) for seed in range(count)]


def make_days(count, settings, namings=(10, 25, 15)):
    """Return days of different lengths, so that the members' queues and batch shapes differ."""
    pictures = settings.get("pictures", False)
    return [
        toy.make_day(index, namings=namings[index] // (3 if pictures else 1), pictures=pictures)
        for index in range(count)
    ]


def train_alone(learner, steps):
    for step in steps:
        learner.hear(step)
    learner.sleep()


def flatten_parameters(learner):
    return torch.cat([parameter.detach().flatten().cpu() for parameter in learner.network.parameters()])


@pytest.mark.parametrize(("learner_id", "settings"), SMALL_CASES, ids=str)
def test_cohort_in_blocks_agrees_with_members_trained_alone_in_steps(learner_id, settings):
    members, controls = (make_learners(learner_id, 2, batch_size=4, **settings) for _ in range(2))
    cohort, days = load_type(learner_id).make_cohort(members), make_days(2, settings)
    assert members[0].accepts_blocks()
    with devices.forbid_vmap_fallback():
        devices.present_day(members, cohort, days, "cpu")
        assert cohort.complete_updates() == {}
    for member, control, steps in zip(members, controls, days, strict=True):
        train_alone(control, steps)
        tolerance = 3e-4 * member.is_vectorizable()
        for key in ("network", "settled"):
            torch.testing.assert_close(member.state()[key], control.state()[key], atol=tolerance, rtol=0)
        assert member.effort() == control.effort() and member.effort()["updates"] > 0


def test_concept_matrix_is_invariant_to_block_size():
    steps, control, learner = toy.make_day(0), *(toy.make_learner(load_type("cm")) for _ in range(2))
    train_alone(control, steps)
    devices.present_day([learner], type(learner).make_cohort([learner]), [steps], "cpu")
    assert learner.accepts_blocks() and learner.span_count == 20
    np.testing.assert_equal(learner.state(), control.state())


def test_diverged_member_of_stacked_cohort_fails_alone():
    members = make_learners("cpc", 2)
    members[0].network.encoder[1].linear.bias.data.fill_(math.nan)
    cohort = cpc.Cpc.make_cohort(members)
    devices.present_day(members, cohort, make_days(2, {}))
    assert {index: type(error) for index, error in cohort.complete_updates().items()} == {0: DivergedError}
    assert flatten_parameters(members[1]).isfinite().all()


def test_collapse_is_retained_until_it_is_checked():
    codebook, weights = clustering.Codebook(4, 8), torch.tensor([1.0] * 4 + [0.0] * 4)
    distinct_units = torch.arange(8)[:, None].expand(-1, 10)
    for _ in range(clustering.COLLAPSE_UPDATES):
        codebook.check_collapse()
        codebook.record_collapse(distinct_units * (weights[:, None] == 0), weights)
    codebook.record_collapse(distinct_units, weights)
    with pytest.raises(clustering.CollapsedError):
        codebook.check_collapse()


@pytest.fixture
def one_frame_recurrence(monkeypatch):
    """cuDNN runs a recurrence as one operator. The meta device loops over the frames, which takes seconds."""
    for name in ("gru", "lstm"):

        def run_first_frame(frames, *arguments, kernel=getattr(torch, name)):  # noqa: B008
            return (kernel(frames[:, :1], *arguments)[0].expand(-1, frames.shape[1], -1),)

        monkeypatch.setattr(torch, name, run_first_frame)


@pytest.mark.usefixtures("one_frame_recurrence")
@pytest.mark.parametrize(
    ("learner_id", "settings", "member_count"),
    [(*case, 1) for case in SMALL_CASES]
    + [(*SMALL_CASES[2], 2)]
    + mark_slow(*((*case, 1) for case in OTHER_CASES), *((*case, 2) for case in SMALL_CASES[:2])),
    ids=str,
)
def test_updates_run_on_fake_tensors(learner_id, settings, member_count, monkeypatch):
    namings = 10 if "speech_only" in settings else 5
    monkeypatch.setattr(
        torch.nn.init, "uniform_", lambda tensor, *_, **__: tensor
    )  # the values are discarded
    learners = devices.train_on_fake_device(
        load_type(learner_id), member_count, monkeypatch, namings=namings, **settings
    )
    for learner in learners:
        expected = (
            {"reconstruction"} if settings.get("variant") == "pretrained" else learner.optimizers.keys()
        )
        assert learner.update_counts.keys() == expected


def test_frozen_image_features_train_on_fake_tensors(monkeypatch):
    monkeypatch.setattr("infantsim.learners.settings.grounded.find_spec", lambda name: True)
    monkeypatch.setattr(
        picture_learner, "extract_dinov2_features", lambda images: images.flatten(1)[:, :384].float()
    )
    (learner,) = devices.train_on_fake_device(vgs.Vgs, 1, monkeypatch, image_encoder="dinov2", **PICTURES)
    assert learner.update_counts == {"grounding": 1}


def test_auto_batch_size_is_resolved_per_device():
    specs = load_scenario(
        "hearing", {"learner.size": "published", "learner.precision": "float32"}
    ).simulations
    assert query_hardware(specs, "cpu") == {"learner.batch_size": "standard"}
    assert query_hardware(specs, "cuda") == {"learner.batch_size": "large"}
    settings, sizes = apc.Apc.settings_type(), apc.PUBLISHED_CONFIG.batch_sizes
    assert [settings.select_batch_size(sizes, device) for device in ("cpu", "cuda:1")] == [8, 64]


@pytest.mark.parametrize(
    ("learner_id", "settings", "batch_size", "update_count", "rate"),
    [
        ("apc", PUBLISHED, 8, 0, 1e-4),
        ("apc", PUBLISHED | {"batch_size": "large"}, 64, 0, 1e-4 * math.sqrt(8)),
        ("apc", {"batch_size": "large"}, 16, 500, 0.02 / math.sqrt(2)),
        ("apc", {"batch_size": 64, "learning_rate": 0.01}, 64, 125, 0.02 / math.sqrt(2)),
        ("cpc", PUBLISHED | {"batch_size": "large"}, 64, 24, 2e-4 / 5),
        ("crnn", {"batch_size": 8, "optimiser": "adam"}, 8, 0, 0.005),
    ],
    ids=str,
)
def test_batch_size_is_reported_and_scales_schedule(learner_id, settings, batch_size, update_count, rate):
    (learner,) = make_learners(learner_id, 1, **settings)
    (schedule,) = learner.lr_schedules.values()
    assert learner.effort()["batch_size"] == batch_size
    assert schedule.compute_rate(update_count, 1) == pytest.approx(rate)


@pytest.mark.parametrize("value", [1, 2000, "huge", 8.5, True])
def test_invalid_batch_size_is_rejected(value):
    with pytest.raises(InputError, match=r"batch_size = .* must be"):
        cpc.Cpc.settings_type.from_table({"batch_size": value})


@pytest.mark.cuda
@pytest.mark.parametrize(("learner_id", "settings"), SMALL_CASES + OTHER_CASES, ids=str)
def test_cuda_graphs_agree_with_eager_updates(learner_id, settings, caplog):
    """One day recurs from one state and seed, so that its shapes run eagerly twice and then from graphs."""
    members = make_learners(learner_id, 2, device="cuda", precision="bfloat16", **settings)
    cohort, days = load_type(learner_id).make_cohort(members), make_days(2, settings)
    states = [(member.state(), member.rng.bit_generator.state) for member in members]
    initial, changes = flatten_parameters(members[1]), []
    for _ in range(4):
        for member, (state, rng_state) in zip(members, states, strict=True):
            member.load_state(state)
            member.rng.bit_generator.state = rng_state
        devices.present_day(members, cohort, days, "cuda")
        assert cohort.complete_updates() == {}
        changes.append(flatten_parameters(members[1]) - initial)
    assert (changes[-1] - changes[0]).norm() < 0.3 * changes[0].norm()
    assert "capture failed" not in caplog.text


@pytest.mark.cuda
@pytest.mark.parametrize(("learner_id", "settings"), [("crnn", {}), ("vgs", PICTURES)], ids=str)
def test_cuda_grounded_learner_learns_words_in_bfloat16(learner_id, settings):
    (learner,) = make_learners(learner_id, 1, device="cuda", precision="bfloat16", **settings)
    toy.train_days(learner, range(16), **settings)
    clips, labels = toy.make_test_clips()
    scores = learner.match_pictures(clips, toy.make_test_images()) if settings else learner.match(clips)
    assert toy.compute_accuracy(scores, labels) >= 0.95

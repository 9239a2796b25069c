"""The update executor: blocks, stacked cohorts, failure isolation, fake tensors and CUDA graphs."""

import copy

import numpy as np
import pytest
import torch

from infantsim.learners import listener
from infantsim.learners.base import DivergedError
from infantsim.learners.listener import Listener
from infantsim.learners.training.listener_updates import compute_prediction_loss
from infantsim.learners.updates.update import Update
from support import learner_devices as devices
from support import toy_words as toy

CLIPS, LABELS = toy.make_test_clips()
CONFIGURATIONS = [{}, {"pictures": True}, {"augment": False, "slots": 2, "categories": 4}]


def make_listeners(count, **settings):
    return [toy.make_learner(Listener, seed, **{"precision": "float32"} | settings) for seed in range(count)]


def make_days(count, day, settings):
    """Return days of different lengths, so that the members' queues and batch shapes differ."""
    options = {key: settings[key] for key in settings.keys() & {"pictures", "slots"}}
    return [
        toy.make_day(10 * day + index, namings=(5, 15, 10)[index % 3], **options) for index in range(count)
    ]


def train_alone(learner, steps):
    for step in steps:
        learner.hear(step)
    learner.sleep()


def assert_states_close(actual, expected, tolerance):
    actual_state, expected_state = actual.state(), expected.state()
    for key in ("network", "settled", "optimisers"):
        torch.testing.assert_close(actual_state[key], expected_state[key], atol=tolerance, rtol=0)
    np.testing.assert_allclose(
        actual_state["memory"]["levels"], expected_state["memory"]["levels"].astype(int), atol=tolerance > 0
    )
    assert actual.effort() == expected.effort()
    assert actual.rng.bit_generator.state == expected.rng.bit_generator.state


@pytest.mark.parametrize("settings", CONFIGURATIONS[:2], ids=str)
def test_training_is_invariant_to_block_size_and_array_type(settings):
    steps, (expected,) = toy.make_day(0, namings=15, **settings), make_listeners(1, **settings)
    train_alone(expected, steps)
    for block_steps, device in [(2, None), (5, "cpu"), (100, "cpu")]:
        (learner,) = make_listeners(1, **settings)
        for block in devices.make_blocks(steps, block_steps, device):
            learner.hear_block(block)
        learner.sleep()
        assert_states_close(learner, expected, 0)


def test_blocks_are_refused_with_gaze_or_overridden_hear():
    class Subclass(Listener):
        def hear(self, observation):
            return 1

    learners = [*make_listeners(1), *make_listeners(1, gaze="random"), toy.make_learner(Subclass)]
    assert [learner.accepts_blocks() for learner in learners] == [True, False, False]


@pytest.mark.parametrize("settings", CONFIGURATIONS, ids=str)
def test_cohort_agrees_with_members_trained_alone(settings):
    members, controls = make_listeners(3, **settings), make_listeners(3, **settings)
    initial_weights, cohort = members[0].weights()["settled"], Listener.make_cohort(members)
    days = make_days(3, 0, settings)
    with devices.forbid_vmap_fallback():
        devices.present_day(members, cohort, days)
        assert cohort.complete_updates() == {}
    for member, control, steps in zip(members, controls, days, strict=True):
        train_alone(control, steps)
        assert_states_close(member, control, 1e-4)
    change = members[0].weights()["settled"]["association.first.linear.weight"]
    assert (change - initial_weights["association.first.linear.weight"]).abs().max() > 1e-3


def test_stacked_bfloat16_updates_agree_with_unstacked():
    members, (control,) = make_listeners(2, precision="bfloat16"), make_listeners(1, precision="bfloat16")
    cohort, steps = Listener.make_cohort(members), toy.make_day(0, namings=5)
    devices.present_day(members, cohort, [steps, steps])
    assert cohort.complete_updates() == {}
    train_alone(control, steps)
    np.testing.assert_allclose(members[0].match(CLIPS), control.match(CLIPS), atol=0.1)


def test_cohort_dispatches_do_not_grow_with_member_count():
    def count_matrix_products(member_count):
        members = make_listeners(member_count)
        cohort = Listener.make_cohort(members)
        with devices.DispatchCounter() as counter:
            devices.present_day(members, cohort, [toy.make_day(0, namings=5)] * member_count)
            cohort.complete_updates()
        return counter.counts["bmm.default"]

    assert count_matrix_products(2) == count_matrix_products(4) > 0


def test_diverged_member_fails_alone():
    def train_cohort(is_corrupted):
        members, days = make_listeners(3), make_days(3, 0, {})
        if is_corrupted:
            days[1][1]["log_mel"][:] = np.nan
        cohort = Listener.make_cohort(members)
        devices.present_day(members, cohort, days)
        return members, cohort.complete_updates()

    (members, errors), (controls, _) = train_cohort(True), train_cohort(False)
    assert list(errors) == [1] and isinstance(errors[1], DivergedError)
    assert str(errors[1]) == "The prediction loss became nan after 1 updates."
    for index in (0, 2):
        assert_states_close(members[index], controls[index], 0)


def test_member_can_be_reloaded_copied_and_released():
    members, (control,) = make_listeners(2), make_listeners(1)
    cohort, days = Listener.make_cohort(members), make_days(2, 0, {})
    state, rng_state = members[0].state(), members[0].rng.bit_generator.state
    devices.present_day(members, cohort, days[::-1])
    members[0].load_state(state)
    members[0].rng.bit_generator.state = rng_state
    devices.present_day(members, cohort, days)
    member_copy = copy.deepcopy(members[0])
    cohort.complete_updates()
    cohort.close()
    train_alone(control, days[0])
    for learner in (members[0], member_copy, control):
        train_alone(learner, days[0])
    assert_states_close(members[0], control, 3e-4)
    assert_states_close(members[0], member_copy, 1e-5)


@pytest.mark.parametrize(("settings", "member_count"), [({}, 2), ({"pictures": True}, 1)], ids=str)
def test_updates_run_on_fake_tensors(settings, member_count, monkeypatch):
    for learner in devices.train_on_fake_device(Listener, member_count, monkeypatch, **settings):
        assert min(learner.update_counts["prediction"], learner.update_counts["association"]) > 0


@pytest.mark.parametrize(
    ("make_factor", "message"),
    [
        (lambda batch: float(batch.weights.sum()), "local_scalar|meta"),
        (lambda batch: torch.ones(3).sum(), "CPU tensor"),
        (lambda batch: torch.from_numpy(np.ones(3)).to("meta").sum(), "CPU tensor"),
    ],
)
def test_fake_device_rejects_read_backs_and_host_tensors(make_factor, message, monkeypatch):
    def compute_losses(network, batch):
        return [make_factor(batch) * compute_prediction_loss(network, batch)[0]]

    monkeypatch.setattr(listener, "PREDICTION_UPDATE", Update(("prediction",), compute_losses))
    with pytest.raises((AssertionError, RuntimeError), match=message):
        devices.train_on_fake_device(Listener, 1, monkeypatch)


@pytest.mark.cuda
@pytest.mark.parametrize("member_count", [1, 3])
@pytest.mark.parametrize("settings", CONFIGURATIONS, ids=str)
def test_cuda_graphs_agree_with_cpu(settings, member_count, caplog):
    """The same day recurs, so that every shape is captured and replayed. Each day starts from the CPU's state."""
    members = make_listeners(member_count, device="cuda", **settings)
    controls, cohort = make_listeners(member_count, **settings), Listener.make_cohort(members)
    days = make_days(member_count, 0, settings)
    for _ in range(6):
        devices.present_day(members, cohort, days, "cuda")
        assert cohort.complete_updates() == {}
        for member, control, steps in zip(members, controls, days, strict=True):
            train_alone(control, steps)
            actual, expected = member.state()["network"], control.state()["network"]
            torch.testing.assert_close(actual, expected, atol=2e-3, rtol=0)
            member.load_state(control.state())
    assert "capture failed" not in caplog.text


@pytest.mark.cuda
def test_cuda_cohort_learns_words_in_bfloat16(caplog):
    members = make_listeners(3, device="cuda", precision="bfloat16")
    cohort = Listener.make_cohort(members)
    for day in range(16):
        devices.present_day(members, cohort, [toy.make_day(20 * index + day) for index in range(3)], "cuda")
        assert cohort.complete_updates() == {}
    assert min(toy.compute_accuracy(member.match(CLIPS), LABELS) for member in members) >= 0.95
    assert "capture failed" not in caplog.text

"""The limits of `developmental`, its invariance to subsampling, and its updates in cohorts."""

import math

import numpy as np
import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode

from infantsim.contracts import DayConditions
from infantsim.learners.developmental import Developmental
from infantsim.learners.listener import Listener
from infantsim.learners.spans import Span
from support import learner_devices as devices
from support import toy_words as toy

NO_LIMITS = {
    "limited_encoding": False,
    "divided_attention": False,
    "uncertain_recognition": False,
    "forgetting": False,
    "binding_window_s": math.inf,
    "predicted_share": 1,
    "maturation_sd": 0,
    "replay": 1,
    "precision": "float32",
}
CURVE = {"encoding_ceiling": 0.2, "encoding_midpoint_months": 12, "encoding_width_months": 2}
CLIPS, LABELS = toy.make_test_clips()


def make_infant(seed=0, **limits):
    return toy.make_learner(Developmental, seed, **NO_LIMITS | limits)


def encode_spans(learner, day, count, objects=(0,), **conditions):
    learner.set_day_conditions(DayConditions(**conditions))
    learner.wake(day)
    spans = (learner.preprocess_span(Span(torch.zeros((400, 1)), objects)) for _ in range(count))
    return [span for span in spans if span]


def test_without_limits_it_equals_listener():
    learners = [make_infant(), toy.make_learner(Listener, replay=1, precision="float32")]
    for learner in learners:
        learner.wake(30)
        toy.train_days(learner, [0], namings=10)
    np.testing.assert_array_equal(learners[0].match(CLIPS), learners[1].match(CLIPS))


@pytest.mark.parametrize(
    ("day", "conditions", "expected_count"),
    [
        (365, {}, 1000),
        (365, {"sampling_rate": 0.2}, 1000),
        (365, {"sampling_rate": 0.05}, 500),
        (426, {"days_preterm": 61}, 1000),
        (720, {}, 2000),
        (0, {}, 5),
    ],
)
def test_encoded_span_count_depends_on_age_and_not_on_subsampling(day, conditions, expected_count):
    learner, count = (
        make_infant(limited_encoding=True, **CURVE),
        round(10_000 * conditions.get("sampling_rate", 1)),
    )
    encoded_count = len(encode_spans(learner, day, count, **conditions))
    assert encoded_count == pytest.approx(expected_count, abs=3 * math.sqrt(expected_count))


def test_clutter_lowers_encoding_and_window_truncates_spans():
    spans = encode_spans(make_infant(divided_attention=True, binding_window_s=3), 365, 4000, (1, 3))
    assert len(spans) == pytest.approx(1000, abs=90)
    assert {(len(span.log_mel), span.objects) for span in spans} == {(300, (1, 3))}


@pytest.mark.parametrize(("day", "recognition"), [(0, 0), (183, 0.7), (1000, 0.95)])
def test_object_recognition_improves_with_age(day, recognition):
    spans = encode_spans(make_infant(uncertain_recognition=True), day, 3000)
    expected = recognition + (1 - recognition) / toy.OBJECT_COUNT
    assert np.mean([span.objects == (0,) for span in spans]) == pytest.approx(expected, abs=0.025)


def test_retention_grows_with_age_and_session_is_no_night():
    initial = make_infant().weights()["settled"]["objects.weight"]
    state = toy.train_days(make_infant(), [0], namings=200).state()

    def measure_retention(day, is_session=False):
        learner = make_infant(99, forgetting=True, retention_scale=2)
        learner.load_state(state)
        if is_session:
            learner.begin_session()
        for _ in range(14):
            learner.wake(day)
        changes = [source["settled"]["objects.weight"] - initial for source in (learner.weights(), state)]
        return float(changes[0].norm() / changes[1].norm()), len(learner.replay_buffer) / 200

    for day, retention_days in ((183, 14), (548, 91)):
        weights, spans = measure_retention(day)
        assert weights == pytest.approx(math.exp(-7 / retention_days), abs=0.01)
        assert spans == pytest.approx(math.exp(-14 / retention_days), abs=0.1)
    assert measure_retention(183, is_session=True) == (1, 1)


def test_session_encodes_every_span():
    learner = make_infant(limited_encoding=True, divided_attention=True)
    learner.begin_session()
    assert len(encode_spans(learner, 180, 50, (0, 1))) == 50


def test_infants_differ_and_resume_with_their_own_capacities():
    first, second = (make_infant(seed, maturation_sd=0.1, limited_encoding=True) for seed in (1, 2))
    counts = [len(encode_spans(learner, 270, 5000)) for learner in (first, second)]
    assert first.capacities.encoding != second.capacities.encoding
    second.load_state(first.state())
    assert len(encode_spans(second, 270, 5000)) == pytest.approx(counts[0], rel=0.25)
    assert first.capacities == second.capacities


def test_cohort_agrees_with_members_trained_alone():
    limits = {"forgetting": True, "uncertain_recognition": True, "maturation_sd": 0.3}
    members, controls = ([make_infant(seed, **limits) for seed in range(2)] for _ in range(2))
    cohort = Developmental.make_cohort(members)
    for day in (100, 101):
        for learner in (*members, *controls):
            learner.wake(day)
        devices.present_day(members, cohort, [toy.make_day(day, namings=5)] * 2)
        assert cohort.complete_updates() == {}
        for control in controls:
            toy.train_days(control, [day], namings=5)
    for member, control in zip(members, controls, strict=True):
        torch.testing.assert_close(member.weights(), control.weights(), atol=1e-3, rtol=0)


def test_updates_and_forgetting_run_on_fake_tensors(monkeypatch):
    for learner in devices.train_on_fake_device(Developmental, 2, monkeypatch, encoding_ceiling=1):
        with FakeTensorMode(allow_non_fake_inputs=True):
            learner.wake(0)
        assert learner.update_counts["association"] > 0
        assert len(learner.replay_buffer) < learner.effort()["spans"]

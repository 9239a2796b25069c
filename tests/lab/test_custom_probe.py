"""The example probe of docs/own-learner.md, loaded as a user's plugin."""

from infantsim.registry import ProbeRef
from support.manual_pages import ROOT
from support.probe_helpers import ENVIRONMENT
from support.stub_learners import get_score, make_stub_learner, run_probe


def test_documented_example_probe_scores_stub_learners():
    probe_type = ProbeRef.from_id("backwards.py:Backwards", ROOT / "examples", "probes").load_class()
    probe = probe_type(probe_type.settings_type(talkers=2), ENVIRONMENT)
    direction_learner = make_stub_learner(surprise=lambda played: played.repeat_frame(not played.words))
    constant_learner = make_stub_learner(surprise=lambda played: played.repeat_frame(1))
    assert get_score(run_probe(probe, direction_learner), "accuracy") == 1
    assert get_score(run_probe(probe, constant_learner), "accuracy") == 0.5

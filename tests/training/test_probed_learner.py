"""A probe sees the learner's real state in eval mode, and affects nothing that runs after it."""

import pytest

from infantsim import LivesFailedError

HABITUATION = ["infants=1", "ages_months=[0.1, 0.2]", "probes=[toy_probing.py:Habituation]"]


@pytest.mark.parametrize(
    "settings",
    [
        "{}",
        "{copy_function='copy'}",
        "{copy_function='deepcopy'}",
        "{method='sleep'}",
        "{method='state', copy_function='deepcopy'}",
    ],
)
def test_training_in_probe_is_refused_if_checkpoint_is_partial(workspace, settings):
    overrides = ["learner.id=toy_probing.py:PartialWeightsLearner", f"probe.Habituation={settings}"]
    with pytest.raises(LivesFailedError, match="requires the full training state") as raised:
        workspace.run_study(*HABITUATION, *overrides)
    assert raised.value.results.scores.empty


@pytest.mark.parametrize("copy_function", ["", "deepcopy"])
def test_training_in_probe_continues_from_full_checkpoint(workspace, copy_function):
    overrides = [
        "learner.id=toy_probing.py:DropoutLearner",
        f"probe.Habituation.copy_function='{copy_function}'",
    ]
    assert workspace.run_study(*HABITUATION, *overrides).scores["value"].tolist() == [3, 6]


def test_builtin_learner_refuses_training_in_probe(workspace):
    with pytest.raises(
        LivesFailedError, match=r"called learner\.hear\(\).* of Listener contains only weights"
    ):
        workspace.run_study(*HABITUATION, "learner.id=listener", "ages_months=[0]")


@pytest.mark.parametrize("regime", ["{}", "{epochs=2, stop_by='match', held_out=0.3}"])
def test_torch_modules_are_in_eval_mode_only_during_evaluation(workspace, regime):
    results = workspace.run_study("infants=1", "learner.id=toy_probing.py:DropoutLearner", f"regime={regime}")
    assert set(results.trials["value"]) == set(results.baselines["value"]) == {1}
    assert set(results.exposure["norm_updates"]) == {0}


def test_probe_affects_neither_later_probes_nor_training(workspace):
    expected = workspace.run_study("infants=1", out="reference").scores["value"].tolist()
    scores = workspace.run_study("infants=1", "probes=[toy_probing.py:Disruptive, toy.py:Strength]").scores
    assert scores.query("probe == 'Disruptive'")["value"].tolist() == [1, 1, 1]
    assert scores.query("probe == 'Strength'")["value"].tolist() == expected

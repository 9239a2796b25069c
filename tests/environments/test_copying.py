"""Both environments can be pickled and deep-copied at any step, and inspecting them changes no episode."""

import copy
import pickle

import numpy as np
import pytest

from support.environment_cases import CASES, make_case_env, write_inputs
from support.home_env import make_home_env


@pytest.fixture(scope="module")
def input_directory(tmp_path_factory):
    write_inputs(directory := tmp_path_factory.mktemp("inputs"))
    return directory


def finish_day_and_reset(env, action):
    results = [env.step(action)]
    while not results[-1][2]:
        results.append(env.step(action))
    return [*results, env.reset()]


@pytest.mark.parametrize(
    "name", ["home_responsive", "home_yoked", "home_images", "recordings_shuffled", "recordings_whole"]
)
def test_copies_continue_identically(name, input_directory):
    env, (*_, days, action) = make_case_env(name, input_directory, features="log_mel"), CASES[name]
    unstarted = pickle.loads(pickle.dumps(env))
    np.testing.assert_equal(
        *(instance.reset(seed=7, options={"day": days[0]}) for instance in (unstarted, env))
    )
    for _ in range(min(env.episode.day.labels.step_count - 2, 5)):
        env.step(action)
    copies = pickle.loads(pickle.dumps(env)), copy.deepcopy(env)
    expected = finish_day_and_reset(env, action)
    for instance in copies:
        np.testing.assert_equal(finish_day_and_reset(instance, action), expected)


def test_inspecting_another_family_does_not_change_the_episodes():
    env, reference = (make_home_env(sample=0.002) for _ in range(2))
    env.reset(seed=7), reference.reset(seed=7)
    list(env.transcript(1, 5)), next(env.excerpts(1, 5)), env.responses(1)
    np.testing.assert_equal(finish_day_and_reset(env, 0), finish_day_and_reset(reference, 0))

"""The native vector environment, compared with Gymnasium's `SyncVectorEnv` over single environments."""

import gymnasium
import numpy as np
import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode

from infantsim import InputError
from support.home_env import SMALL_SETTINGS, assert_observations_agree

SETTINGS = SMALL_SETTINGS | {"sample": 0.001, "naming_scale": 8.0, "features": "log_mel", "oracle": True}


def make_vector_env(**arguments):
    return gymnasium.make_vec("infantsim/Home-v0", **{"num_envs": 2} | SETTINGS | arguments)


@pytest.mark.parametrize(
    ("device", "settings", "day"),
    [
        (None, {}, 3),
        ("cpu", {"responsiveness": 0.8, "yoked": True}, 3),
        ("cpu:0", {"responsiveness": 0.8, "pictures": True}, 3),
        ("cpu:0", {"prenatal": True, "num_envs": 3}, -1),
        pytest.param("cuda", {"responsiveness": 0.8, "pictures": True}, 3, marks=pytest.mark.cuda),
        pytest.param("cuda", {"prenatal": True, "num_envs": 3}, -1, marks=pytest.mark.cuda),
    ],
)
def test_vector_env_matches_single_environments_across_autoresets(device, settings, day):
    native, sync = (
        make_vector_env(device=device, **settings),
        make_vector_env(vectorization_mode="sync", **settings),
    )
    assert (native.observation_space, native.action_space) == (sync.observation_space, sync.action_space)
    sync.action_space.seed(0)
    results = [[env.reset(seed=[7, 1, 2][: env.num_envs], options={"day": day}) for env in (native, sync)]]
    for _ in range(12):
        actions = sync.action_space.sample()
        results.append(
            [native.step(torch.tensor(actions, device=device) if device else actions), sync.step(actions)]
        )
    assert min(env.day for env in native.envs) > day
    for (actual, *actual_rest), (expected, *expected_rest) in results:
        np.testing.assert_equal(actual_rest, expected_rest)
        if device:
            assert {value.device.type for value in actual.values()} == {torch.device(device).type}
            actual = {key: value.cpu().numpy() for key, value in actual.items()}
        (np.testing.assert_equal if device in (None, "cpu") else assert_observations_agree)(actual, expected)


def test_vector_env_runs_on_fake_tensors_of_another_device():
    with FakeTensorMode():
        env = make_vector_env(device="meta", responsiveness=0.5)
        env.reset(seed=1)
        observations = env.step([1, 2])[0]
    shapes = {key: space.shape for key, space in env.observation_space.items()}
    assert {key: value.shape for key, value in observations.items() if value.is_meta} == shapes


def test_integer_seed_is_incremented_per_environment():
    env = make_vector_env()
    np.testing.assert_equal(env.reset(seed=1)[0], env.reset(seed=np.array([1, 2]))[0])


def test_invalid_arguments_are_rejected_without_advancing_any_environment():
    for arguments in ({"num_envs": 0}, {"device": "gpu"}, {"device": "cuda:99"}):
        with pytest.raises(InputError, match=next(iter(arguments))):
            make_vector_env(**arguments)
    env = make_vector_env()
    with pytest.raises(gymnasium.error.ResetNeeded):
        env.step([0, 0])
    env.reset(seed=1)
    for seed in ([1], [1, -1], "ab", 1.5):
        with pytest.raises(InputError, match="seed"):
            env.reset(seed=seed)
    for actions in (0, [0], [0, 21]):
        with pytest.raises(InputError, match="action"):
            env.step(actions)
    assert [single.episode.step_index for single in env.envs] == [0, 0]

"""`gymnasium.make_vec("infantsim/Home-v0")`: many families, rendered as one batch."""

from collections import defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from infantsim.settings import InputError

from ..base import Observation
from ..day import AUDIO_KEYS
from ..episode import Episode
from .env import HomeEnv
from .planned_day import PlannedDay

if TYPE_CHECKING:
    import torch

MAX_PREFETCH_STEPS = 32


class HomeVectorEnv(VectorEnv[Observation, Any, Any]):
    """`num_envs` instances of `HomeEnv` with equal settings, which behave as in Gymnasium's `SyncVectorEnv`.

    Observations are NumPy arrays or, if `device` is given, torch tensors on it. Rewards and flags are NumPy arrays.
    `reset` takes a list of seeds, or an integer to which each instance adds its index. The step after a day's last
    ignores that instance's action and starts its next day. `info["utterances"]` has one tuple of rows per instance.
    """

    def __init__(
        self, num_envs: int = 1, device: "str | torch.device | None" = None, **settings: Any
    ) -> None:
        if isinstance(num_envs, bool) or not isinstance(num_envs, int | np.integer) or num_envs < 1:
            raise InputError(f"num_envs = {num_envs!r} must be a positive integer.")
        self.num_envs, self.device = int(num_envs), None if device is None else _parse_device(device)
        self.metadata = {"autoreset_mode": AutoresetMode.NEXT_STEP}
        first = HomeEnv(**settings)
        self.envs = [first, *(first.clone_unstarted() for _ in range(num_envs - 1))]
        self.settings, self.objects = first.settings, first.objects
        self.single_observation_space, self.single_action_space = first.observation_space, first.action_space
        self.observation_space = batch_space(first.observation_space, self.num_envs)
        self.action_space = batch_space(first.action_space, self.num_envs)
        self._device_keys = (
            AUDIO_KEYS & first.observation_keys if self.device not in (None, "cpu") else frozenset()
        )
        self._prefetched: dict[str, torch.Tensor] = {}
        """Rendered steps, with the leading axes (instances, steps). `_cursor` is the index of the next step."""
        self._cursor = 0

    def reset(
        self, *, seed: int | Sequence[int | None] | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        seeds = self._parse_seeds(seed)
        self.close_extras()
        episodes = [env.start_episode(value, options) for env, value in zip(self.envs, seeds, strict=True)]
        return self._build_observations(episodes, [])

    def step(self, actions: Any) -> tuple[Observation, Any, Any, Any, dict[str, Any]]:
        episodes = [env.episode for env in self.envs if env.episode]
        if len(episodes) < self.num_envs:
            raise gymnasium.error.ResetNeeded("No day is in progress. Call reset() before step().")
        values = actions.tolist() if hasattr(actions, "tolist") else actions
        if not isinstance(values, Sequence) or len(values) != self.num_envs:
            raise InputError(
                f"actions = {actions!r} must have one action for each of {self.num_envs} environments."
            )
        restarted = [i for i, episode in enumerate(episodes) if episode.is_finished]
        gazes = {
            i: env.parse_action(values[i]) for i, env in enumerate(self.envs) if not episodes[i].is_finished
        }
        for i in restarted:
            episodes[i] = self.envs[i].start_episode(None, None)
        for i, pair in gazes.items():
            episodes[i].advance_step(pair)
        observations, info = self._build_observations(episodes, restarted)
        terminated = np.array([episode.is_finished for episode in episodes])
        return observations, np.zeros(self.num_envs), terminated, np.zeros(self.num_envs, np.bool_), info

    def close_extras(self, **kwargs: Any) -> None:
        self._prefetched = {}
        for env in self.envs:
            env.close()

    def _parse_seeds(self, seed: Any) -> list[int | None]:
        seed = seed.tolist() if hasattr(seed, "tolist") else seed
        if seed is None or isinstance(seed, int):
            seed = [seed if seed is None else seed + i for i in range(self.num_envs)]
        is_list = isinstance(seed, Sequence) and len(seed) == self.num_envs
        if not is_list or not all(s is None or (isinstance(s, int | np.integer) and s >= 0) for s in seed):
            raise InputError(f"seed = {seed!r} must be a non-negative integer, or a list of {self.num_envs}.")
        return [value if value is None else int(value) for value in seed]

    def _build_observations(
        self, episodes: list[Episode], restarted: list[int]
    ) -> tuple[Observation, dict[str, Any]]:
        """A failure ends every episode, because the instances would no longer be aligned."""
        try:
            tensors = self._render_on_device(episodes, restarted) if self._device_keys else {}
            host_keys, arrays = self.envs[0].observation_keys - self._device_keys, dict[str, Any]()
            utterances = np.full(self.num_envs, None)
            for i, episode in enumerate(episodes):
                observation, info = episode.build_observation(host_keys)
                arrays = arrays or {
                    key: np.empty((self.num_envs, *v.shape), v.dtype) for key, v in observation.items()
                }
                for key, value in observation.items():
                    arrays[key][i] = value
                utterances[i] = info["utterances"]
        except BaseException:
            self.close_extras()
            raise
        if self.device is not None:
            from infantsim.dsp.device.transfer import upload_array

            arrays = {key: upload_array(array, self.device) for key, array in arrays.items()}
        return tensors | arrays, {"utterances": utterances, "_utterances": np.ones(self.num_envs, np.bool_)}

    def _render_on_device(self, episodes: list[Episode], restarted: list[int]) -> Observation:
        """Return the current step's audio and features. Later steps are prefetched unless a gaze can change them."""
        from infantsim.dsp.device.transfer import upload_array

        assert self.device is not None
        days = [episode.day for episode in episodes if isinstance(episode.day, PlannedDay)]
        renderer = [day.instance.get_device_renderer(self.device) for day in days].pop()
        window_count = min(self.num_envs, renderer.max_windows)
        step_count = min(renderer.max_steps // 2 // self.num_envs, MAX_PREFETCH_STEPS)
        step_count = 1 if self.settings.responsiveness else max(step_count, 1)
        if not self._prefetched or self._cursor == step_count:
            self._prefetched, self._cursor, restarted = {}, 0, list(range(self.num_envs))
        by_hearing = defaultdict(list)
        for i in restarted:
            by_hearing[days[i].hearing].append(i)
        for hearing, indices in by_hearing.items():
            for start in range(0, len(indices), window_count):
                group = indices[start : start + window_count]
                windows = [days[i].get_window(episodes[i].step_index - self._cursor) for i in group]
                rows = upload_array(np.array(group), self.device)
                for key, value in renderer.render_windows(
                    windows, step_count, hearing, self._device_keys
                ).items():
                    if key not in self._prefetched:
                        self._prefetched[key] = value.new_empty((self.num_envs, *value.shape[1:]))
                    self._prefetched[key][rows] = value
        self._cursor += 1
        return {key: value[:, self._cursor - 1].clone() for key, value in self._prefetched.items()}


def _parse_device(device: "str | torch.device") -> str:
    import torch

    try:
        torch.empty(0, device=device)
    except (RuntimeError, AssertionError, TypeError, ImportError) as error:
        reason = str(error).partition("\n")[0]
        raise InputError(f'device = {device!r} is not available ({reason}). Use "cpu", or omit it.') from None
    return str(torch.device(device))

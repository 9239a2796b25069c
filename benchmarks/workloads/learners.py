"""Published-size learners: on the CPU from pre-rendered steps, and on a GPU with rendering."""

from itertools import islice
from typing import Any

import gymnasium
import numpy as np

from infantsim.contracts import Learner
from infantsim.registry import LearnerRef
from infantsim.units import FRAME_RATE_HZ, SAMPLE_RATE_HZ

from ..stopwatch import Stopwatch
from .environments import iter_observations, make_environment

WARMUP_FRACTION = 1 / 3
ENVIRONMENT_SETTINGS = {"sample": 0.01, "naming_scale": 10, "attention": 1.0}
"""Frequent naming events, so that learners that train only on attention spans make updates."""
FIRST_GPU_DAY = 183


def write_steps(watch: Stopwatch, path: str, seed: int, step_count: int) -> None:
    environment = make_environment(ENVIRONMENT_SETTINGS)
    steps = list(islice(iter_observations(environment, seed, step_count), step_count))
    np.savez(path, **{key: np.stack([step[key] for step in steps]) for key in steps[0]})  # type: ignore[arg-type]


def _make_learner(learner_id: str, is_reference: bool, space: gymnasium.spaces.Dict, device: str) -> Learner:
    from .reference_networks import REFERENCE_LEARNERS

    learner_type = REFERENCE_LEARNERS[learner_id] if is_reference else LearnerRef(learner_id).load_class()
    settings = {"precision": "float32", "batch_size": "standard"} if is_reference else {}
    return learner_type(
        learner_type.settings_type.from_table(settings | {"size": "published"}), space, 0, device
    )


def _describe_updates(learner_id: str, before: dict[str, float], after: dict[str, float]) -> str:
    update_count, bfloat16_count = (after[key] - before[key] for key in ("updates", "bfloat16_updates"))
    if not update_count:
        raise RuntimeError(f"learner_id={learner_id} made no update in the timed input.")
    precision = "bfloat16" if bfloat16_count else "float32"
    return f"{update_count:g} updates in {precision}, batch size {after['batch_size']:g}"


def time_published_learner(watch: Stopwatch, path: str, learner_id: str, is_reference: bool) -> None:
    """Time one day and its sleep, after a shorter warm-up day in which torch selects its kernels."""
    arrays = dict(np.load(path))
    steps = [dict(zip(arrays, values, strict=True)) for values in zip(*arrays.values(), strict=True)]
    space = gymnasium.spaces.Dict()
    for key, array in arrays.items():
        space[key] = gymnasium.spaces.Box(array.min(), array.max(), array.shape[1:], array.dtype)
    learner = _make_learner(learner_id, is_reference, space, "cpu")

    def train_day(step_count: int) -> dict[str, float]:
        for step in steps[:step_count]:
            learner.hear(step)
        learner.sleep()
        return learner.effort()

    before = train_day(round(len(steps) * WARMUP_FRACTION))
    with watch:
        after = train_day(len(steps))
    watch.amount = arrays["audio"].size / SAMPLE_RATE_HZ
    watch.note = _describe_updates(learner_id, before, after)


def time_rendered_days(
    watch: Stopwatch,
    seed: int,
    learner_id: str,
    is_reference: bool,
    settings: dict[str, Any],
    day_counts: list[int],
    device: str,
) -> None:
    """Time rendering and training on `device`, after warm-up days. `day_counts` has the number of both kinds.

    Planning is not timed, because a study runs it ahead in other processes.
    """
    environment: Any = make_environment(settings).unwrapped
    plans = [environment.plan_day(seed, FIRST_GPU_DAY + index) for index in range(sum(day_counts))]
    learner = _make_learner(learner_id, is_reference, environment.observation_space, device)

    def train_day(index: int) -> float:
        duration_s = 0.0
        learner.wake(FIRST_GPU_DAY + index)
        for block in environment.render_blocks(plans[index], device, learner.get_block_keys()):
            learner.hear_block(block.observations)
            duration_s += block.observations["attended"][..., 0].size / FRAME_RATE_HZ
        learner.sleep()  # it reads the losses, and so waits for the device
        return duration_s

    for index in range(day_counts[0]):
        train_day(index)
    before = learner.effort()
    with watch:
        watch.amount = sum(map(train_day, range(day_counts[0], len(plans))))
    watch.note = _describe_updates(learner_id, before, learner.effort())

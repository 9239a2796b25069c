"""Plans and renders the days of block environments for one cohort, once for all members with equal input."""

from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import Future
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from infantsim.config.specs import SimulationSpec
from infantsim.contracts import BlockEnvironment, StepBlock
from infantsim.io.process_pool import ProcessPool

MAX_PLANNER_ENVIRONMENTS = 64

_planner_environments: dict[str, Any] = {}
"""In a planning subprocess, the environments by `DayRequest.input_key`, from least to most recently used."""


class DayRequest(NamedTuple):
    spec: SimulationSpec
    day: int
    input_key: str
    """Equal for simulations with the same environment, settings on `day` and family seed."""


class BlockSource:
    """Renders on `device`. With `prefetch`, loaders request days ahead of their use.

    With a `pool`, its processes plan those days. Each of `family_seeds` has its own processes, which cache its data.
    """

    def __init__(
        self,
        device: str = "cpu",
        *,
        prefetch: bool = False,
        pool: ProcessPool | None = None,
        family_seeds: Sequence[int] = (),
    ) -> None:
        self.device, self.prefetch, self.pool = device, prefetch, pool
        self._family_seeds = list(dict.fromkeys(family_seeds))
        self._plans: WeakValueDictionary[object, Future[Any]] = WeakValueDictionary()
        self._first_nodes: WeakValueDictionary[object, _BlockNode] = WeakValueDictionary()

    def prefetch_plan(self, request: DayRequest) -> Future[Any]:
        """Start planning a day in the pool. `iter_blocks` uses that plan for as long as the future is referenced."""
        assert self.pool
        if (future := self._plans.get(request[1:])) is None:
            family_index = self._family_seeds.index(request.spec.family_seed)
            process_count = max(self.pool.process_count // len(self._family_seeds), 1)
            index = family_index * process_count + request.day % process_count
            future = self._plans[request[1:]] = self.pool.submit_call(index, plan_requested_day, request)
        return future

    def iter_blocks(
        self, request: DayRequest, env: BlockEnvironment, keys: Collection[str] | None
    ) -> Iterator[StepBlock]:
        """Yield a day. A member that starts it before another has passed its first block shares the rendering."""
        stream_key = *request[1:], None if keys is None else frozenset(keys)
        if (node := self._first_nodes.get(stream_key)) is None:
            future = self._plans.get(request[1:])
            plan = future.result() if future else env.plan_day(request.spec.family_seed, request.day)
            node = self._first_nodes[stream_key] = _BlockNode(env.render_blocks(plan, self.device, keys))
        while node.block is not None:
            yield node.block
            node = node.get_next()


class _BlockNode:
    """A node of a lazy linked list. Unlike `itertools.tee`, it frees each block once all readers have passed it."""

    def __init__(self, blocks: Iterator[StepBlock]) -> None:
        self.block, self._blocks = next(blocks, None), blocks
        self._next: _BlockNode | Exception | None = None

    def get_next(self) -> "_BlockNode":
        if self._next is None:
            try:
                self._next = _BlockNode(self._blocks)
            except (
                Exception
            ) as error:  # the iterator is now exhausted, which other readers would take as the end
                self._next = error
        if isinstance(self._next, Exception):
            raise self._next
        return self._next


def plan_requested_day(request: DayRequest) -> Any:
    """Plan a day in a subprocess of the pool."""
    spec, day, input_key = request
    if (env := _planner_environments.pop(input_key, None)) is None:
        env = spec.environment.make_environment(spec.get_environment_settings(day))
    _planner_environments[input_key] = env
    if len(_planner_environments) > MAX_PLANNER_ENVIRONMENTS:
        _planner_environments.pop(next(iter(_planner_environments))).close()
    return env.unwrapped.plan_day(spec.family_seed, day)

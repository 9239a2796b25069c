"""Runs probes in subprocesses, so that a cohort keeps training while its checkpoints are evaluated."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future

import torch

from infantsim.io.process_pool import ProcessPool
from infantsim.store.layout import SimulationDirectory
from infantsim.training.context import SimulationContext
from infantsim.training.determinism import use_deterministic_math
from infantsim.training.evaluator import Evaluator

_evaluators: dict[SimulationDirectory, Evaluator] = {}
"""In a subprocess, the evaluator of the simulation that it served last."""


class BackgroundProbes:
    """Evaluates each of `contexts` in one process, because the probes of a simulation write shared files."""

    def __init__(self, contexts: Sequence[SimulationContext], process_count: int) -> None:
        self._contexts, self._pool = contexts, ProcessPool(process_count)
        self._futures: list[list[Future[None]]] = [[] for _ in contexts]

    def submit_probe(self, context: SimulationContext, day: int, probe_key: str) -> None:
        index = [candidate.directory for candidate in self._contexts].index(context.directory)
        self._futures[index].append(self._pool.submit_call(index, run_probe, context, day, probe_key))

    def wait_for_results(self, on_result: Callable[[], object]) -> list[SimulationContext]:
        """Return the simulations that lack a result after a corrupt checkpoint, a crash or a lack of memory."""
        incomplete = {}
        for context, futures in zip(self._contexts, self._futures, strict=True):
            for future in futures:
                if future.exception():
                    incomplete[context.directory] = context
                else:
                    on_result()
        return list(incomplete.values())

    def close(self) -> None:
        self._pool.close()


def run_probe(context: SimulationContext, day: int, probe_key: str) -> None:
    """Run one probe in a subprocess. A cohort that restarts may request a result twice."""
    if context.directory.get_result_path(day, probe_key).exists():
        return
    with use_deterministic_math():
        if context.directory not in _evaluators:
            _evaluators.clear()
            _evaluators[context.directory] = Evaluator(context)
        _evaluators[context.directory].evaluate_checkpoint(
            day, probe_key, can_retrain=True, can_free_memory=True
        )
    torch.cuda.empty_cache()

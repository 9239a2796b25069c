"""The training loop. It advances simulations day by day in lockstep, and a simulation alone is a cohort of one.

A member is a generator that yields its next training day. It is resumed once all members have finished theirs and
their updates are complete, so it may then save, evaluate or replace its learner. The error of a failed day is
raised inside the member at its `yield`.
"""

from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from typing import NamedTuple, TypeVar

import torch

from infantsim.contracts import Cohort, Learner

OUT_OF_MEMORY_MESSAGES = ("out of memory", "ALLOC_FAILED")
"""CUDA, cuBLAS, cuDNN and cuFFT report their own allocation failures as a plain `RuntimeError`."""

T = TypeVar("T")


class TrainingDay(NamedTuple):
    learners: Sequence[Learner]
    group_key: str
    """Equal for learners of one class with equal settings and observation spaces."""
    rounds: Iterator[None]
    """Presents one block per iteration, and ends with the learners' `sleep`."""


Training = Generator[TrainingDay, None, T]
Member = Training[None]


def is_out_of_memory(error: BaseException) -> bool:
    if isinstance(error, MemoryError | torch.OutOfMemoryError):
        return True
    return isinstance(error, RuntimeError) and any(text in str(error) for text in OUT_OF_MEMORY_MESSAGES)


def train_cohort(members: Iterable[Member], size: int) -> None:
    """Run all `members` to completion, at most `size` at a time.

    If `size` is above 1, running out of memory or an error in the shared updates is raised to the caller, since it
    leaves every member in an undefined state.
    """
    waiting = iter(members)
    days: dict[Member, TrainingDay] = {}
    with ExitStack() as stack:
        executor = stack.enter_context(closing(_DayExecutor(is_shared=size > 1)))

        def resume_member(member: Member, error: BaseException | None = None) -> None:
            try:
                days[member] = member.throw(error) if error else next(member)
            except StopIteration:
                days.pop(member, None)

        while True:
            while len(days) < size and (member := next(waiting, None)):
                resume_member(stack.enter_context(closing(member)))
            if not days:
                return
            errors = executor.execute_days(days)
            for member in list(days):
                resume_member(member, errors.pop(member, None))


class _DayExecutor:
    """Runs one day of every member, and keeps one `Cohort` per group of learners while its membership is constant."""

    def __init__(self, *, is_shared: bool) -> None:
        self.is_shared = is_shared
        self._cohorts: dict[str, Cohort] = {}
        self._learners: dict[str, list[Learner]] = {}

    def execute_days(self, days: dict[Member, TrainingDay]) -> dict[Member, BaseException]:
        """Return the error of every member that failed."""
        groups: dict[str, list[tuple[Member, Learner]]] = {}
        for member, day in days.items():
            groups.setdefault(day.group_key, []).extend((member, learner) for learner in day.learners)
        try:
            self._update_cohorts({key: [learner for _, learner in group] for key, group in groups.items()})
            errors = self._run_rounds(days)
            for key, cohort in self._cohorts.items():
                for index, error in cohort.complete_updates().items():
                    errors.setdefault(groups[key][index][0], error)
        except Exception as error:
            if self.is_shared:
                raise
            self.close()
            return dict.fromkeys(days, error)
        return errors

    def _run_rounds(self, days: dict[Member, TrainingDay]) -> dict[Member, BaseException]:
        errors: dict[Member, BaseException] = {}
        active = {member: day.rounds for member, day in days.items()}
        while active:
            for member, rounds in list(active.items()):
                try:
                    next(rounds)
                except StopIteration:
                    del active[member]
                except (Exception, SystemExit) as error:
                    if is_out_of_memory(error):
                        raise
                    errors[member] = error
                    del active[member]
            for cohort in self._cohorts.values():
                cohort.start_updates()
        return errors

    def _update_cohorts(self, groups: dict[str, list[Learner]]) -> None:
        for key in list(self._cohorts):
            if list(map(id, self._learners[key])) != list(map(id, groups.get(key, ()))):
                del self._learners[key]
                self._cohorts.pop(key).close()
        for key, learners in groups.items():
            if key not in self._cohorts:
                self._cohorts[key], self._learners[key] = type(learners[0]).make_cohort(learners), learners

    def close(self) -> None:
        self._learners.clear()
        while self._cohorts:
            with suppress(Exception):  # the learners are discarded, and may be in an undefined state
                self._cohorts.popitem()[1].close()

"""The cohort of the built-in network learners."""

from collections.abc import Callable, Sequence

from infantsim.contracts import Cohort

from .member import Member
from .runner import StackedRunner
from .stacked_members import StackedMembers
from .update import DivergedError


class NetworkCohort(Cohort):
    """Stacks the members' updates, or runs each at once from graphs that share memory.

    `checks` has one function per member, which raises `DivergedError` if that member has failed.
    """

    def __init__(
        self, members: Sequence[Member], checks: Sequence[Callable[[], None]], *, is_stacked: bool
    ) -> None:
        self._members, self._checks = members, checks
        self._stack = StackedMembers(members) if is_stacked else None
        runner = StackedRunner(members[0].device)
        for member in members:
            member.runner, member.is_in_cohort = runner, True

    def start_updates(self) -> None:
        if self._stack:
            self._stack.run_full_rounds()

    def complete_updates(self) -> dict[int, Exception]:
        for member in self._members:
            member.flush_requests()
        errors: dict[int, Exception] = {}
        for index, check_member in enumerate(self._checks):
            try:
                check_member()
            except DivergedError as error:
                errors[index] = error
        return errors

    def close(self) -> None:
        for member in self._members:
            member.runner, member.is_in_cohort = StackedRunner(member.device), False
        stack, self._stack = self._stack, None
        if stack:
            stack.release_members()

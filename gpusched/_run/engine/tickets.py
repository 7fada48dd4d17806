"""The pump's jobs that are no op's: each only has someone to tell."""

from __future__ import annotations

from collections.abc import Callable

from ..._describe.errors import GpuSchedError

Report = Callable[[GpuSchedError | None], object]


class SideTickets:
    def __init__(self) -> None:
        self.reports: dict[int, Report] = {}
        self._refusals: dict[int, GpuSchedError] = {}

    def expect(self, ticket: int, report: Report) -> None:
        """`report` is called inside the engine when the job ends, with any refusal of it."""
        self.reports[ticket] = report

    def refuse(self, ticket: int, error: GpuSchedError) -> None:
        self._refusals[ticket] = error

    def complete(self, ticket: int) -> None:
        self.reports.pop(ticket)(self._refusals.pop(ticket, None))

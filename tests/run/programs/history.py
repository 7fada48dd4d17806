"""What a program did, as it is recorded for `sequential.check`."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from gpusched import DependencyFailed, DeviceFault

LENGTH = 8


def rows(array, width):
    """One value for each row. Steps treat a row's elements alike, so a torn row is wrong."""
    table = array.reshape(-1, width)
    return np.where((table == table[:, :1]).all(axis=1), table[:, 0], 0).tolist()


class View(NamedTuple):
    array: str
    start: int
    length: int

    @property
    def is_host(self):
        return "host" in self.array

    def of(self, arrays):
        return arrays[self.array][self.start :][: self.length]

    def cells(self):
        return {(self.array, self.start + index) for index in range(self.length)}


@dataclass
class Step:
    number: int
    mode: str  # "mix", "set", "sum" or "copy"
    source: View
    target: View
    runs: list = field(default_factory=list)  # what its kernel found in the source
    temporary: object = None
    is_in_place: bool = False  # a call works on a host array itself, and not on a copy

    @property
    def overwrites(self):
        return self.mode in ("set", "copy")

    def apply(self, source, target):
        if self.mode == "copy":
            target[:] = source
        else:
            kept = {"mix": 31, "set": 0, "sum": 1}[self.mode]
            target[:] = target * kept + source + self.number


class HostWrite(NamedTuple):
    """The program itself changed these cells of its host arrays."""

    at: int
    cells: set
    value: int


class Move(NamedTuple):
    """An array's contents went to other memory, where nothing is spoiled."""

    at: int
    array: str


@dataclass(eq=False)
class Submission:
    """The times are ticks of one counter, but those in `heard` compare with a record's."""

    steps: list
    after: list
    started_at: int
    call: object = None
    handle: object = None
    record: object = None  # none unless it was admitted
    is_from_a_thread: bool = False  # whose wait no task can cancel
    was_handed_over: bool = False
    was_wrongly_turned_away: bool = False
    returned_at: int | None = None
    finished_at: int | None = None
    cancelled_at: int | None = None
    abandoned_at: int | None = None  # when the cancellation came out of the call
    heard: list = field(default_factory=list)  # when someone was given its error
    unread: set = field(default_factory=set)  # the cells that it may yet read, once it has returned

    def sources(self):
        return {cell for step in self.steps for cell in step.source.cells()}

    def targets(self):
        return {cell for step in self.steps for cell in step.target.cells()}

    @property
    def is_wanted(self):
        """It is unfinished, and a caller or a handle is there to take its results."""
        return self.record is None and (self.handle is not None or not self.call.has_ended)

    @property
    def is_live(self):
        return self.is_wanted or (self.was_handed_over and self.record is None)

    @property
    def is_done(self):
        return self.record.state == "done"

    @property
    def spoils(self):
        # A fault fails work in flight whether it has run or not, and nothing is admitted after it.
        return self.handle and not self.is_done and not isinstance(self.record.error, DeviceFault)

    @property
    def first_error(self):
        error = self.record.error
        return error.__cause__ if isinstance(error, DependencyFailed) else error

    def may_have_landed(self, is_wide):
        """Whether its copy or copy-back took place: one answer, or both if that is a race."""
        if self.steps[0].is_in_place:
            return [bool(self.steps[0].runs)]
        if not self.is_done:
            is_copy_to_device = self.steps[0].mode == "copy" and not self.steps[0].target.is_host
            was_cut_off = isinstance(self.record.error, DeviceFault) and self.record.handed_over_at
            is_in_doubt = is_copy_to_device or (is_wide and self.steps[0].target.is_host)
            return [False, True] if was_cut_off and is_in_doubt else [False]
        if not any(step.target.is_host for step in self.steps):
            return [True]
        if self.abandoned_at is None or self.finished_at < self.cancelled_at:
            return [True]
        return [False, True] if is_wide or self.finished_at < self.abandoned_at else [False]

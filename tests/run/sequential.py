"""What a program must have computed: its admitted submissions, replayed one at a time."""

import itertools
from collections import defaultdict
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
        return [(self.array, self.start + index) for index in range(self.length)]


@dataclass
class Step:
    number: int
    mode: str  # "mix", "set", "sum" or "copy"
    source: View
    target: View
    runs: list = field(default_factory=list)  # what its kernel found in the source
    temporary: object = None

    def apply(self, source, target):
        if self.mode == "copy":
            target[:] = source
        else:
            kept = {"mix": 31, "set": 0, "sum": 1}[self.mode]
            target[:] = target * kept + source + self.number


@dataclass(eq=False)
class Submission:
    """The times are ticks of one counter, but those in `heard` compare with a record's."""

    steps: list
    after: list
    started_at: int
    call: object = None
    handle: object = None
    record: object = None  # none unless it was admitted
    returned_at: int | None = None
    finished_at: int | None = None
    cancelled_at: int | None = None
    abandoned_at: int | None = None  # when the cancellation came out of the call
    heard: list = field(default_factory=list)  # when someone was given its error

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


def check(submissions, initial, final, is_wide):
    admitted = sorted((each for each in submissions if each.record), key=lambda s: s.record.id)
    _check_outcomes(submissions)
    _check_admission_order(admitted)
    complaints = []
    for landings in itertools.product(*(each.may_have_landed(is_wide) for each in admitted)):
        complaints.append(_replay(admitted, landings, initial, final))
        if complaints[-1] is None:
            _check_no_garbage_was_read(admitted, landings)
            return
    raise AssertionError(f"the data is not the sequential result: {complaints[0]}")


def _check_outcomes(submissions):
    for each in submissions:
        runs = [len(step.runs) for step in each.steps if step.mode != "copy"]
        if each.record is None or each.record.handed_over_at is None:
            assert not any(runs), f"it ran without being handed over: {each}"
        elif each.is_done:
            assert all(count == 1 for count in runs), f"it did not run exactly once: {each}"
        elif isinstance(each.record.error, DependencyFailed):
            assert not any(runs), f"it ran although it failed: {each}"
        if each.returned_at is not None and each.handle is None:
            assert each.is_done, f"launch() returned without a result: {each}"


def _check_admission_order(admitted):
    for earlier, later in itertools.combinations(admitted, 2):
        assert later.returned_at is None or later.returned_at > earlier.started_at


def _replay(admitted, landings, initial, final):
    """Return the first difference, if there is one."""
    arrays = {name: column.copy() for name, column in initial.items()}
    for each, has_landed in zip(admitted, landings, strict=True):
        # Without its copy-back, what a launch does to a host array is seen only by itself.
        seen = {n: a.copy() if "host" in n and not has_landed else a for n, a in arrays.items()}
        for step in each.steps:
            source = step.source.of(seen)
            if step.runs and step.runs[0] != source.tolist():
                return f"{step} should have read {source}"
            if step.runs or (step.mode == "copy" and has_landed):
                step.apply(source, step.target.of(seen))
    for name, found in final.items():
        if found != arrays[name].tolist():
            return f"{name} holds {found} and should hold {arrays[name]}"
    return None


def _check_no_garbage_was_read(admitted, landings):
    heard_at = defaultdict(lambda: float("inf"))
    for each in admitted:
        for now in each.heard:
            heard_at[each.first_error] = min(heard_at[each.first_error], now)

    spoils = defaultdict(list)
    for each, has_landed in zip(admitted, landings, strict=True):
        for step in each.steps:
            if step.runs or each.is_done:
                read = step.source.cells() + (step.target.cells() if step.mode == "mix" else [])
                causes = [cause for cell in read for cause in spoils[cell]]
                causes += [other.first_error for other in each.after if other.spoils]
                for cause in causes:
                    assert heard_at[cause] < each.record.admitted_at, f"{step} ignored: {cause}"
                # A batch's later step sees the write even if there is no copy-back.
                is_seen = has_landed or not step.target.is_host or len(each.steps) > 1
                if is_seen and step.mode in ("set", "copy"):
                    spoils.update({cell: [] for cell in step.target.cells()})

        if each.spoils:
            for cell in {cell for step in each.steps for cell in step.target.cells()}:
                spoils[cell] = [each.first_error]

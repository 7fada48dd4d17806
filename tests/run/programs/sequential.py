"""What a program must have computed: its admitted submissions, replayed one step at a time."""

import itertools
from collections import defaultdict

from gpusched import DependencyFailed, QueueTimeout
from run.programs.history import HostWrite, Move, Submission


def check(submissions, changes, initial, final, is_wide):
    """`changes` are those that the program made to its arrays itself."""
    admitted = sorted((each for each in submissions if each.record), key=lambda s: s.record.id)
    events = _in_order(admitted, changes)
    _check_outcomes(submissions)
    _check_admission_order(admitted)
    _check_failures_have_a_cause(events)
    complaints = []
    for landings in itertools.product(*(each.may_have_landed(is_wide) for each in admitted)):
        landed = set(itertools.compress(admitted, landings))
        complaints.append(_replay(events, landed, initial, final))
        if complaints[-1] is None:
            _check_no_garbage_was_read(events, landed)
            return
    # There is one complaint for each way in which the races of copy-backs could have gone.
    found = "\n".join(dict.fromkeys(complaints))
    raise AssertionError(f"the data is not the sequential result: {found}")


def _in_order(admitted, changes):
    """A change follows the earlier users of its cells, whose calls had all returned by then."""
    events, changes = [], list(changes)
    for each in admitted:
        while changes and changes[0].at < each.started_at:
            events.append(changes.pop(0))
        events.append(each)
    return events + changes


def _check_outcomes(submissions):
    for each in submissions:
        runs = [len(step.runs) for step in each.steps if step.mode != "copy"]
        if each.record is None or each.record.handed_over_at is None:
            assert not any(runs), f"it ran without being handed over: {each}"
        elif each.is_done:
            assert all(count == 1 for count in runs), f"it did not run exactly once: {each}"
        elif isinstance(each.record.error, DependencyFailed | QueueTimeout):
            assert not any(runs), f"it ran although it failed: {each}"
        if each.returned_at is not None and each.handle is None:
            assert each.is_done, f"launch() returned without a result: {each}"


def _check_admission_order(admitted):
    for earlier, later in itertools.combinations(admitted, 2):
        assert later.returned_at is None or later.returned_at > earlier.started_at


def _replay(events, landed, initial, final):
    """Return the first difference, if there is one."""
    arrays = {name: column.copy() for name, column in initial.items()}
    for each in events:
        if isinstance(each, HostWrite):
            for name, index in each.cells:
                arrays[name][index] = each.value
        elif isinstance(each, Submission):
            # Without its copy-back, what a launch does to a host array is seen only by itself.
            has_landed = each in landed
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


def _check_no_garbage_was_read(events, landed):
    heard_at = defaultdict(lambda: float("inf"))
    for each in events:
        for now in each.heard if isinstance(each, Submission) else ():
            heard_at[each.first_error] = min(heard_at[each.first_error], now)

    spoils = {}
    for each in events:
        if isinstance(each, Move):
            spoils = {cell: cause for cell, cause in spoils.items() if cell[0] != each.array}
        if not isinstance(each, Submission):
            continue
        for step in each.steps:
            if step.runs or each.is_done:
                read = step.source.cells() | (step.target.cells() if step.mode == "mix" else set())
                causes = [spoils[cell] for cell in read & spoils.keys()]
                causes += [other.first_error for other in each.after if other.spoils]
                for cause in causes:
                    assert heard_at[cause] < each.record.admitted_at, f"{step} ignored: {cause}"
                # A batch's later step sees the write even if there is no copy-back.
                is_seen = each in landed or not step.target.is_host or len(each.steps) > 1
                if is_seen and step.overwrites:
                    for cell in step.target.cells():
                        spoils.pop(cell, None)
        if each.spoils:
            spoils.update(dict.fromkeys(each.targets(), each.first_error))


def _check_failures_have_a_cause(events):
    """`DependencyFailed` is only for work that needs what some failed work should have written."""
    in_doubt = set()
    for each in events:
        if not isinstance(each, Submission):
            continue
        needed, overwritten = set(), set()
        for step in each.steps:
            read = step.source.cells() | (set() if step.overwrites else step.target.cells())
            needed |= read - overwritten
            overwritten |= step.target.cells() if step.overwrites else set()

        if isinstance(each.record.error, DependencyFailed):
            has_cause = needed & in_doubt or not all(other.is_done for other in each.after)
            assert has_cause, f"it failed although it needed nothing spoiled: {each}"
        if not each.is_done:
            in_doubt |= each.targets()
        elif each.abandoned_at is None:
            in_doubt -= overwritten

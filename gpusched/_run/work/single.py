"""A lone copy, or a lone launch on host arrays. Each is one step, and so needs no `Program`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from ..._describe.access import WRITE
from ..._guard.bound import Bound
from ..._plan.dispatch.estimates import Estimate
from ...backend import Pump
from ..device.kernels import LaunchPlan
from ..memory.memory import Memory
from ..memory.regions import kernel_uses, plan_staging
from ..memory.staging import in_place
from .base import Work
from .copies import CopyStep
from .forecasts import Forecasts
from .launch_step import LaunchStep, new_launch_step
from .staged import HostWork

_NO_EVENTS: Iterator[int] = iter(())


class StagedLaunch(HostWork):
    __slots__ = ("step",)

    step: LaunchStep

    def estimate(self, forecasts: Forecasts, part: int) -> Estimate:
        plan, launch = self.staging.plan, self.step.plan
        estimates = forecasts.of_steps((launch,), plan.uploaded, plan.downloaded, 0, part)
        return estimates.find(launch.kernel.variant(self.step.arguments))

    def issue(self, pump: Pump, stream: int, waits: Sequence[int], overlaps: bool) -> int:
        commands = self.staging.around(self.step.commands(self.staging.locate, _NO_EVENTS, False))
        return pump.submit(stream, commands, waits, self.producers)


def new_staged_launch(name: str, plan: LaunchPlan, bound: Bound, memory: Memory) -> Work:
    """For a launch with no attributes."""
    uses = kernel_uses(bound.staged)
    launch = StagedLaunch.__new__(StagedLaunch)
    launch.init_staging(plan_staging(uses), memory)
    launch.step = new_launch_step(plan, bound.arguments, bound.staged, None)
    for use in uses:
        if use.access == WRITE:
            launch.needed_inputs = tuple([other.span() for other in uses if other.access != WRITE])
            break
    launch.init_work(name, bound.spans, bound.producers)
    launch.weight += launch.staging.plan.mirror_commands()
    return launch


class DirectCopy(Work):
    __slots__ = ("step",)

    step: CopyStep

    def estimate(self, forecasts: Forecasts, part: int) -> Estimate:
        uploaded, downloaded, moved = self.step.traffic()
        return forecasts.of_steps((), uploaded, downloaded, moved, part).find(None)

    def issue(self, pump: Pump, stream: int, waits: Sequence[int], overlaps: bool) -> int:
        commands = self.step.commands(in_place, _NO_EVENTS, False)
        return pump.submit(stream, commands, waits, self.producers)


class StagedCopy(HostWork):
    __slots__ = ("step",)

    step: CopyStep

    def estimate(self, forecasts: Forecasts, part: int) -> Estimate:
        plan = self.staging.plan
        return forecasts.of_steps((), plan.uploaded, plan.downloaded, 0, part).find(None)

    def issue(self, pump: Pump, stream: int, waits: Sequence[int], overlaps: bool) -> int:
        commands = self.staging.around(self.step.commands(self.staging.locate, _NO_EVENTS, False))
        return pump.submit(stream, commands, waits, self.producers)


def new_copy(name: str, step: CopyStep, memory: Memory) -> Work:
    work: Work
    if uses := step.host_uses():
        work = staged = StagedCopy.__new__(StagedCopy)
        staged.init_staging(plan_staging(uses), memory)
        staged.step = step
    else:
        work = direct = DirectCopy.__new__(DirectCopy)
        direct.step = step
    work.init_work(name, step.spans(), step.producers())
    work.weight = step.weight()
    work.is_divisible = True
    return work

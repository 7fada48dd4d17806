"""One kernel on device memory, which is most work."""

from __future__ import annotations

from collections.abc import Sequence

from ..._guard.bound import Bound
from ..._plan.dispatch.estimates import Estimate
from ...backend import Opcode, Pump
from ..device.kernels import LaunchPlan
from .base import Work
from .forecasts import Forecasts

LAUNCH = Opcode.LAUNCH


class KernelLaunch(Work):
    __slots__ = ("arguments", "plan")

    plan: LaunchPlan  # which keeps the kernel's module loaded
    arguments: bytes

    def estimate(self, forecasts: Forecasts, part: int) -> Estimate:
        return forecasts.of_launch(self.plan, self.arguments, part)

    def issue(self, pump: Pump, stream: int, waits: Sequence[int], overlaps: bool) -> int:
        commands = ((LAUNCH, self.plan.prepared, self.arguments),)
        return pump.submit(stream, commands, waits, self.producers)


def new_launch(name: str, plan: LaunchPlan, bound: Bound) -> KernelLaunch:
    """Compiled, this is a C call where a constructor is a Python one."""
    launch = KernelLaunch.__new__(KernelLaunch)
    launch.init_work(name, bound.spans, bound.producers)
    launch.is_cooperative = plan.is_cooperative
    launch.plan = plan
    launch.arguments = bound.arguments
    return launch

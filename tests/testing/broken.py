"""Backends that each make one mistake."""

from dataclasses import replace

from gpusched import DeviceFault, GpuSchedError, OutOfMemory
from gpusched.backend import Capability
from gpusched_cpu import CpuBackend


class EarlyEvent(CpuBackend):
    def query(self, event):
        super().query(event)
        return True


class DroppedWait(CpuBackend):
    def wait(self, stream, event):
        pass


class SwallowedFault(CpuBackend):
    def query(self, event):
        try:
            return super().query(event)
        except DeviceFault:
            return True


class FaultThatNeverEnds(CpuBackend):
    """As CuPy's `Event.done` has it."""

    def query(self, event):
        try:
            return super().query(event)
        except DeviceFault:
            return False


class SwallowedFaultOfTheProcess(SwallowedFault):
    fault_domain = "the whole process"


class Milliseconds(CpuBackend):
    def elapsed(self, start, end):
        return 1000 * super().elapsed(start, end)


class ShortZeroing(CpuBackend):
    def zero(self, stream, address, nbytes):
        super().zero(stream, address, nbytes // 4 * 4)


class FlatGrid(CpuBackend):
    def prepare(self, function, spec):
        return super().prepare(function, replace(spec, grid=(spec.grid[0], 1, 1)))


class VagueAboutMemory(CpuBackend):
    def allocate(self, nbytes, *, host=False):
        try:
            return super().allocate(nbytes, host=host)
        except OutOfMemory as error:
            raise GpuSchedError("no") from error


class IgnoredLaunchEvents(CpuBackend):
    capabilities = CpuBackend.capabilities | {Capability.LAUNCH_EVENTS}


class FalseAbort(CpuBackend):
    def abort(self):
        return True

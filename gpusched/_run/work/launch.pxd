# options: no_gc=True
cimport cython

from ..._guard.bound cimport Bound
from ..._plan.dispatch.estimates cimport Estimate
from ..device.kernels cimport LaunchPlan
from .base cimport Work
from .forecasts cimport Forecasts

cdef object LAUNCH

cdef class KernelLaunch(Work):
    cdef readonly LaunchPlan plan
    cdef readonly bytes arguments

    cpdef Estimate estimate(self, Forecasts forecasts, part)
    cpdef issue(self, pump, stream, waits, bint overlaps)

@cython.locals(launch=KernelLaunch)
cpdef KernelLaunch new_launch(name, LaunchPlan plan, Bound bound)

cimport cython

from ..._plan.dispatch.estimates cimport Estimate, Estimates
from ..device.kernels cimport LaunchPlan

@cython.final
cdef class Forecasts:
    cdef list _multiprocessors
    cdef dict _kinds, _families

    @cython.locals(estimates=Estimates)
    cpdef Estimate of_launch(self, LaunchPlan plan, bytes arguments, part)
    @cython.locals(kind=list, plan=LaunchPlan)
    cpdef Estimates of_steps(self, plans, uploaded, downloaded, moved, part)
    @cython.locals(estimates=Estimates)
    cpdef Estimate of_library_code(self, kind, variant, part)

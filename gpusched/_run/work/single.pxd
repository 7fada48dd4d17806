# options: no_gc=True
cimport cython

from ..._guard.bound cimport Bound
from ..._plan.dispatch.estimates cimport Estimate
from ..device.kernels cimport LaunchPlan
from ..memory.regions cimport HostUse, StagingPlan, kernel_uses, plan_staging
from .base cimport Work
from .copies cimport CopyStep
from .forecasts cimport Forecasts
from .launch_step cimport LaunchStep, new_launch_step
from .staged cimport HostWork

cdef int WRITE
cdef object _NO_EVENTS

cdef class StagedLaunch(HostWork):
    cdef LaunchStep step

    @cython.locals(plan=StagingPlan)
    cpdef Estimate estimate(self, Forecasts forecasts, part)
    cpdef issue(self, pump, stream, waits, bint overlaps)

@cython.locals(launch=StagedLaunch, uses=list, use=HostUse)
cpdef Work new_staged_launch(name, LaunchPlan plan, Bound bound, memory)

cdef class DirectCopy(Work):
    cdef CopyStep step

    cpdef Estimate estimate(self, Forecasts forecasts, part)
    cpdef issue(self, pump, stream, waits, bint overlaps)

cdef class StagedCopy(HostWork):
    cdef CopyStep step

    @cython.locals(plan=StagingPlan)
    cpdef Estimate estimate(self, Forecasts forecasts, part)
    cpdef issue(self, pump, stream, waits, bint overlaps)

@cython.locals(work=Work, staged=StagedCopy, direct=DirectCopy)
cpdef Work new_copy(name, CopyStep step, memory)

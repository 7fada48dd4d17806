cimport cython

from ..._guard.bound cimport Bound
from ..._plan.dispatch.estimates cimport Estimate, Estimates
from ..device.kernels cimport LaunchPlan
from ..memory.regions cimport StagingPlan, kernel_uses, plan_staging
from .copies cimport CopyStep, checked_copy
from .footprint cimport Footprint
from .launch_step cimport LaunchStep, commands_of, hash_of_numbers, new_launch_step

cdef int WRITE

@cython.final
cdef class Program:
    cdef readonly list steps, spans, events, needed_inputs, outputs
    cdef readonly dict producers
    cdef readonly long long weight
    cdef readonly bint is_cooperative, is_dependent
    cdef readonly StagingPlan staging
    cdef readonly object place, fixed
    cdef Footprint _on_device, _on_host
    cdef list _host_uses
    cdef dict _estimates
    cdef long long _extra_commands
    cdef object _device, _variant

    cpdef add_launch(self, LaunchPlan plan, Bound bound)
    @cython.locals(step=CopyStep)
    cpdef add_copy(self, name, ends)
    cpdef add_program(self, Program other)
    cdef _use(self, spans, list host_uses, producers)
    cpdef Program seal(self)
    @cython.locals(twin=Program)
    cpdef Program with_steps(self, list steps, variant, bint is_resized)
    @cython.locals(estimates=Estimates)
    cpdef Estimate estimate(self, forecasts, part)
    cpdef variant(self)
    cpdef tuple commands(self, staging, events)

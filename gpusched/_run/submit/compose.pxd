cimport cython

from ..._guard.bound cimport Bound
from ..device.kernels cimport LaunchPlan, LoadedKernel
from ..work.base cimport Work
from ..work.launch cimport new_launch
from ..work.single cimport new_staged_launch
from .checking cimport Checker
from .prepared cimport PreparedBatch
from .request cimport LaunchRequest

cdef object Batch, Kernel

@cython.final
cdef class Composer:
    cdef Checker _checker
    cdef object _memory, _place, _prepared

    cpdef compose(self, request)
    @cython.locals(loaded=LoadedKernel, bound=Bound, plan=LaunchPlan)
    cdef Work _compose_launch(self, LaunchRequest request)
    @cython.locals(prepared=PreparedBatch)
    cdef Work _compose_batch(self, LaunchRequest request)

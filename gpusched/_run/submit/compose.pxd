cimport cython

from ..._guard.bound cimport Bound
from ..device.kernels cimport LaunchPlan, LoadedKernel
from ..work.base cimport Work
from ..work.launch cimport new_launch
from .request cimport LaunchRequest
from .triton cimport ordinary_launch

cdef object Kernel

@cython.final
cdef class Composer:
    cdef dict _kernels
    cdef object _memory, _place, _device, _prepared

    cpdef compose(self, request)
    @cython.locals(loaded=LoadedKernel, bound=Bound, plan=LaunchPlan)
    cdef Work _compose_launch(self, LaunchRequest request)
    cdef LaunchRequest _ordinary(self, LaunchRequest request)
    cdef LoadedKernel _loaded(self, kernel)
    cdef LaunchPlan _plan(self, LoadedKernel loaded, LaunchRequest request)

cimport cython

from ..device.kernels cimport LaunchPlan, LoadedKernel
from ..work.program cimport Program
from .request cimport LaunchRequest
from .triton cimport ordinary_launch

@cython.final
cdef class Checker:
    cdef readonly object place
    cdef dict _kernels
    cdef object _memory, _device

    cdef LaunchRequest ordinary(self, LaunchRequest request)
    cdef LoadedKernel loaded(self, kernel)
    cdef LaunchPlan plan(self, LoadedKernel loaded, LaunchRequest request)
    @cython.locals(launch=LaunchRequest, loaded=LoadedKernel)
    cpdef add_step(self, Program program, step)

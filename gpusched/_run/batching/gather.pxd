cimport cython

from ..._describe.spans cimport address_t
from ..device.kernels cimport LaunchPlan, LoadedKernel

cdef object Opcode

@cython.final
cdef class Gather:
    cdef object _loader, _kernel
    cdef LoadedKernel _loaded

    @cython.locals(bits=address_t, source=address_t, plan=LaunchPlan)
    cpdef list commands(self, destination, list sources, nbytes)

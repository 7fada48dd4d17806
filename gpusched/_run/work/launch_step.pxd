# options: no_gc=True,freelist=256
cimport cython

from ..._guard.bound cimport HostArgument
from ..device.kernels cimport LaunchPlan

cdef object LAUNCH

@cython.final
cdef class LaunchStep:
    cdef readonly LaunchPlan plan
    cdef readonly bytes arguments
    cdef readonly object staged, window, command

    @cython.locals(arguments=bytes, host=HostArgument)
    cpdef list commands(self, locate, events, bint overlaps)

@cython.locals(patched=bytearray, data=cython.p_uchar, index=Py_ssize_t, result=object)
cdef bytes _with_address(bytes arguments, Py_ssize_t offset, unsigned long long address)

@cython.locals(step=LaunchStep, is_fixed=bint)
cpdef LaunchStep new_launch_step(LaunchPlan plan, bytes arguments, staged, window)

@cython.locals(commands=list, launch=LaunchStep, overlaps=bint)
cpdef list commands_of(list steps, locate, events, bint first_overlaps)

@cython.locals(launch=LaunchStep)
cpdef hash_of_numbers(list steps)

cimport cython

from ..._guard.packing cimport Packer
from ..._guard.slots cimport ValueSlot
from ..device.kernels cimport LaunchPlan, LoadedKernel
from ..work.launch_step cimport LaunchStep, new_launch_step
from ..work.program cimport Program
from .checking cimport Checker
from .placeholders cimport Placeholder, filled_step
from .request cimport LaunchRequest

cdef object Marked

cpdef add_filled(Checker checker, program, name, step, tuple values)

@cython.final
cdef class Patch:
    cdef Py_ssize_t position
    cdef list parameters, _slots
    cdef LaunchRequest _request
    cdef Checker _checker
    cdef LoadedKernel _loaded
    cdef Packer _packer
    cdef bint has_sizes, _must_bind

    @cython.locals(plan=LaunchPlan, request=LaunchRequest, slot=ValueSlot, placeholder=Placeholder)
    cdef LaunchStep apply(self, LaunchStep step, tuple values)

@cython.final
cdef class Section:
    cdef Checker _checker
    cdef list _parameters, _numbers, _patches, _borrowed
    cdef Program _latest
    cdef object _name, _steps, _first_variant
    cdef bint _is_patching

    cdef program(self, tuple values)
    cdef _try_patching(self, tuple values)
    @cython.locals(program=Program, patch=Patch, steps=list, numbers=list, is_resized=bint)
    cdef _patched(self, tuple values)
    cdef _remember(self, Program program, list steps, tuple values, bint is_resized)
    @cython.locals(index=Py_ssize_t)
    cdef bint _leads_to_memory(self, tuple values)

@cython.locals(index=Py_ssize_t)
cdef bint _are_unchanged(list parameters, tuple values, list numbers)

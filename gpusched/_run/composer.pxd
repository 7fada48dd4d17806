cimport cython

from .._describe.spans cimport new_span
from .._guard.bound cimport Bound
from .calls cimport LaunchCall
from .op cimport Op
from .shapes cimport LoadedKernel, Shape

cdef object Kernel

@cython.final
cdef class Composer:
    cdef dict _kernels
    cdef object _memory, _place, _device

    cpdef compose(self, Op op, request)
    cdef _compose_launch(self, Op op, LaunchCall call)
    cdef _follow_recipe(self, Op op, recipe)
    cdef LoadedKernel _loaded(self, kernel)

from .._guard.bound cimport Bound
from .calls cimport LaunchCall
from .op cimport Op
from .shapes cimport LoadedKernel, Shape

cdef class Composer:
    cdef dict _kernels
    cdef object _memory, _place, _device

    cpdef compose(self, Op op, request)
    cpdef _compose_launch(self, Op op, LaunchCall call)
    cpdef _follow_recipe(self, Op op, recipe)
    cpdef LoadedKernel _loaded(self, kernel)

cimport cython

from .._guard.binding cimport Binder
from .calls cimport LaunchCall

@cython.final
cdef class Shape:
    cdef public object kernel, config, attrs, plan

@cython.final
cdef class LoadedKernel:
    cdef public Binder binder
    cdef public object module, info, name
    cdef dict _shapes, _cluster_counts
    cdef tuple _last_key
    cdef Shape _last_shape
    cdef object _function, _chosen, _device, _layout

    @cython.locals(shape=Shape)
    cpdef Shape shape(self, LaunchCall call)
    cdef _exact(self, sizes, what)

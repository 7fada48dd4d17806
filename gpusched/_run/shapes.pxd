from .._guard.binding cimport Binder
from .calls cimport LaunchCall

cdef class Shape:
    cdef public object kernel, config, attrs, plan

cdef class LoadedKernel:
    cdef public Binder binder
    cdef public object module, info, name
    cdef dict _shapes, _cluster_counts
    cdef object _function, _chosen, _device, _layout

    cpdef Shape shape(self, LaunchCall call)
    cdef _exact(self, sizes, what)

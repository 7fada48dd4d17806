cimport cython

from ..._guard.binding cimport Binder

@cython.final
cdef class LaunchPlan:
    cdef public object kernel, config, attrs, prepared

@cython.final
cdef class LoadedKernel:
    cdef public Binder binder
    cdef public object module, info, name
    cdef dict _plans, _cluster_counts
    cdef tuple _last_key
    cdef LaunchPlan _last_plan
    cdef object _function, _chosen, _device, _layout

    @cython.locals(plan=LaunchPlan)
    cpdef LaunchPlan plan(self, grid, block, total, shared, attrs)
    cdef _exact(self, sizes, what)

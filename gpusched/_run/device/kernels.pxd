cimport cython

from ..._guard.binding cimport Binder

cdef unsigned long long FNV_PRIME, HASH_MASK

cdef class LoadedKernel

@cython.final
cdef class LaunchPlan:
    cdef public LoadedKernel kernel
    cdef public object config, attrs, prepared, serial
    cdef public dict estimates
    cdef readonly bint is_cooperative, is_simple

@cython.final
cdef class LoadedKernel:
    cdef public Binder binder
    cdef public object module, info, name, serial
    cdef unsigned int[::1] _number_bytes
    cdef dict _plans, _steps, _valid, _occupancies, _cluster_counts
    cdef tuple _last_key
    cdef LaunchPlan _last_plan
    cdef object _function, _chosen, _place, _device, _layout, _longest_grid

    @cython.locals(data=cython.p_uchar, digest=cython.ulonglong, index=Py_ssize_t)
    cpdef variant(self, bytes arguments)
    @cython.locals(plan=LaunchPlan)
    cpdef LaunchPlan plan(self, grid, block, total, shared, attrs)
    cdef tuple _rounded(self, tuple key)
    cdef _exact(self, sizes, what)

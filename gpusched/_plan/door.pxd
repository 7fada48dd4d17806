cimport cython

from .turns cimport Turns

@cython.final
cdef class Door:
    cdef public long long max_queued, queued, max_staged, staged
    cdef public object max_per_tenant
    cdef public Turns waiting
    cdef dict _by_tenant

    cpdef bint enter(self, tenant, long long nbytes)
    cpdef leave(self, tenant)
    cdef _take(self, tenant, long long nbytes)

from .turns cimport Turns

cdef class Door:
    cdef public long long max_queued, queued
    cdef public object max_per_tenant, max_staged, staged
    cdef public Turns waiting
    cdef dict _by_tenant

    cpdef bint enter(self, tenant, nbytes)
    cpdef leave(self, tenant)
    cdef _take(self, tenant, nbytes)

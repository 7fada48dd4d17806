cdef class Turns:
    cdef dict _levels
    cdef object _priorities
    cdef public object top
    cdef public long long count

    cpdef add(self, item, priority, tenant, bint first)
    cpdef remove(self, item, priority, tenant, bint served)
    cpdef best(self)

cdef object current_task, ref

cdef class ScopeReader:
    cpdef bint may_be_cancelled(self)

cdef class AsyncioScopeReader(ScopeReader):
    cdef dict _states
    cdef object _loop

    cpdef bint may_be_cancelled(self)

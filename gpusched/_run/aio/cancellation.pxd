cdef object current_task, ref

cdef class ScopeReader:
    cpdef bint may_be_cancelled(self)

cdef class AsyncioScopeReader(ScopeReader):
    cdef object _loop, _states

    cpdef bint may_be_cancelled(self)

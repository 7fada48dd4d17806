cdef extern from *:
    """
    #define reference_in_c(task) PyWeakref_NewRef(task, NULL)
    """
    object reference_in_c(task)

cdef bint IS_COMPILED
cdef object current_task, ref

cdef class ScopeReader:
    cpdef bint may_be_cancelled(self)

cdef class AsyncioScopeReader(ScopeReader):
    cdef dict _states
    cdef object _loop

    cpdef bint may_be_cancelled(self)

cdef _reference_to(task)

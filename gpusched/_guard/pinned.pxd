cimport cython

@cython.final
cdef class PinnedRanges:
    cdef tuple _table
    cdef Py_ssize_t _prune_at

    @cython.locals(starts=list, ranges=list, index=Py_ssize_t)
    cpdef bint cover(self, start, end)

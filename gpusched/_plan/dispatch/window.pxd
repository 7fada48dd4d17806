cimport cython

cdef long long VISITS_COVERED

@cython.final
cdef class Window:
    cdef public long long largest, smallest, size, used
    cdef long long _plain, _excess
    cdef dict _by_priority
    cdef list _priorities

    cpdef take(self, long long priority, long long weight)
    cpdef give_back(self, long long priority, long long weight)
    @cython.locals(rivals=cython.longlong)
    cpdef bint has_room(self, long long priority)
    @cython.locals(needed=cython.longlong)
    cpdef adapt(self, long long finished)

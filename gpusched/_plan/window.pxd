cimport cython

cdef class Window:
    cdef public long long largest, smallest, size, used
    cdef dict _by_priority

    cpdef take(self, priority, long long weight)
    cpdef give_back(self, priority, long long weight)
    @cython.locals(rivals=cython.longlong)
    cpdef bint has_room(self, priority)
    @cython.locals(needed=cython.longlong)
    cpdef adapt(self, long long finished)

cimport cython

from .shortcuts cimport Shortcuts

@cython.final
cdef class GraphedRequest:
    cdef public object name, fresh
    cdef object _calls, _invocation, _need, _replay, _touches

    @cython.locals(shortcuts=Shortcuts)
    cpdef compose(self, part, bint has_room)

cimport cython

from .node cimport Node

cdef int ACCUMULATE, READ

cdef class Segment:
    cdef public object start, end
    cdef public Node last
    cdef public int access
    cdef public set sharers

    cpdef bint is_idle(self)
    cpdef use(self, Node node, int access)
    cdef _take(self, Node node)
    cpdef share(self, Node node)

cdef class Hazards:
    cdef dict _segments
    cdef object _starts
    cdef Py_ssize_t _sweep_at

    @cython.locals(segment=Segment, span=tuple)
    cpdef add(self, Node node, spans)
    cdef _add_new_ranges(self, Node node, spans)
    @cython.locals(segment=Segment, merged=Segment)
    cdef Segment _claim(self, start, end)
    @cython.locals(segment=Segment)
    cdef list _overlapping(self, start, end)
    cdef Segment _insert(self, Segment segment)

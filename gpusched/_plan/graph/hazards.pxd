cimport cython

from ..._describe.spans cimport Span, address_t, new_span
from .node cimport Node, join
from .segments cimport Segment, SegmentMap, new_segment

cdef int ACCUMULATE, READ, WRITE
cdef Py_ssize_t FEW_SPANS

@cython.final
cdef class Hazards:
    cdef SegmentMap _segments
    cdef Py_ssize_t _sweep_at

    cpdef sweep(self)
    @cython.locals(segment=Segment)
    cpdef freeze(self)
    cpdef clear(self)
    @cython.locals(span=Span)
    cpdef add(self, Node node, spans)
    @cython.locals(segment=Segment)
    cpdef bint has_writer(self, address_t start, address_t end)
    @cython.locals(segment=Segment)
    cpdef list writers(self, address_t start, address_t end)
    @cython.locals(segment=Segment)
    cdef Segment _claim(self, address_t start, address_t end)
    @cython.locals(segment=Segment, merged=Segment)
    cdef Segment _merge(self, list covered, address_t start, address_t end)
    @cython.locals(segment=Segment)
    cdef Segment _insert(self, address_t start, address_t end, Node last, int access)

@cython.locals(span=Span, other=Span)
cdef _disjoint(spans)
@cython.locals(span=Span, other=Span)
cdef bint _any_overlap(spans)

cimport cython

from ..._describe.spans cimport Span, new_span

cdef int WRITE

@cython.final
cdef class Footprint:
    cdef list _spans, _pending
    cdef dict _latest
    cdef object _overwritten

    @cython.locals(span=Span)
    cpdef add_step(self, spans)
    cpdef list spans(self)
    @cython.locals(last=Span, key=object, is_alike=bint)
    cdef _add(self, Span span)

# options: no_gc=True,freelist=1
cimport cython

from .._describe.spans cimport Span, new_span

cpdef Span holding_span(Span span)

@cython.final
cdef class Bound:
    cdef public object arguments, spans, producers, staged

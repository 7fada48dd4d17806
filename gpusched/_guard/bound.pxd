# options: no_gc=True,freelist=1
cimport cython

from .._describe.spans cimport Span, address_t, new_span

cdef address_t BEYOND_ALL_MEMORY

@cython.locals(start=address_t)
cpdef Span holding_span(Span span)

@cython.final
cdef class Bound:
    cdef public object arguments, spans, producers, staged

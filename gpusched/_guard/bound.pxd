# options: no_gc=True,freelist=1
cimport cython

from .._describe.spans cimport Span, new_span
from .views cimport ArrayView

cpdef Span holding_span(Span span)

@cython.final
cdef class HostArgument:
    cdef public ArrayView view
    cdef readonly int access
    cdef readonly Py_ssize_t offset, alignment

@cython.final
cdef class Bound:
    cdef public object arguments, spans, producers, staged

@cython.locals(bound=Bound)
cpdef Bound new_bound(arguments, spans, producers, staged)

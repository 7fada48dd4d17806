cimport cython

from ..._describe.spans cimport Span

@cython.final
cdef class Allocation:
    cdef object __weakref__
    cdef object _export, _free
    cdef long long _holds
    cdef readonly object container, producer
    cdef readonly bint released, was_closed, is_exported

    cpdef free_if_unused(self)

@cython.locals(span=Span, allocation=Allocation, is_late=bint)
cpdef hold(spans)
@cython.locals(span=Span, allocation=Allocation)
cpdef drop(spans)

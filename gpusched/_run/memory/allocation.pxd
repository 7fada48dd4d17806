cimport cython

from ..._describe.spans cimport Span
from ..._guard.owned cimport OwnedMemory

@cython.final
cdef class Allocation(OwnedMemory):
    cdef object __weakref__
    cdef object _export, _free, _parts
    cdef long long _holds
    cdef readonly object container
    cdef readonly bint was_closed
    cdef public bint is_exported

    cpdef free_if_unused(self)

@cython.locals(span=Span, allocation=Allocation, is_late=bint)
cpdef bint keep(spans) except -1
cpdef hold(spans)
@cython.locals(span=Span, allocation=Allocation)
cpdef drop(spans)

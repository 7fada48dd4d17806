cimport cython

from ..._describe.spans cimport Span, new_span
from ..accepted cimport AcceptedDtypes
from ..owned cimport OwnedMemory
from ..views cimport ArrayView, SchedulerArray

cdef object LEGACY_STREAM

@cython.final
cdef class DeviceArrayReader:
    cdef object _place
    cdef bint saw_exported

    @cython.locals(view=ArrayView, owner=OwnedMemory)
    cdef Span span(self, SchedulerArray array, AcceptedDtypes dtypes, int access)

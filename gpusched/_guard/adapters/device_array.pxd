cimport cython

from ..._describe.spans cimport Span, new_span
from ..accepted cimport AcceptedDtypes
from ..views cimport ArrayView, SchedulerArray

@cython.final
cdef class DeviceArrayReader:
    cdef object _place
    cdef bint saw_exported

    @cython.locals(view=ArrayView)
    cdef Span span(self, SchedulerArray array, AcceptedDtypes dtypes, int access)

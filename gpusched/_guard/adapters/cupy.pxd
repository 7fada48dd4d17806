cimport cython

from ..._describe.spans cimport Span, address_t, new_span
from ..accepted cimport AcceptedDtypes

@cython.final
cdef class CupyReader:
    cdef object array_type, _device, _current_stream

    @cython.locals(start=address_t, size=address_t)
    cdef Span span(self, array, AcceptedDtypes dtypes, int access)
    cdef current_stream(self)

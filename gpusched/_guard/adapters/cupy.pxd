cimport cython

from ..._describe.spans cimport Span, address_t, new_span
from ..accepted cimport AcceptedDtypes
from ..getters cimport Getter

@cython.final
cdef class CupyReader:
    cdef object array_type, _device, _current_stream
    cdef Getter _data, _dtype, _size, _is_contiguous, _address, _device_id

    @cython.locals(start=address_t, size=address_t)
    cdef Span span(self, array, AcceptedDtypes dtypes, int access)
    cdef current_stream(self)

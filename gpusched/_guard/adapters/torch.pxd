cimport cython

from ..._describe.spans cimport Span, address_t, new_span
from ..accepted cimport AcceptedDtypes
from ..views cimport Borrowed, borrow

cdef int READ

@cython.final
cdef class TorchReader:
    cdef object tensor_type, parameter_type, _device, _current_stream, _increment_version
    cdef object _data_ptr, _get_device, _is_contiguous, _is_neg, _untyped_storage

    @cython.locals(start=address_t, nbytes=address_t, base=address_t, room=address_t)
    cdef Span span(self, tensor, AcceptedDtypes dtypes, int access)
    cdef current_stream(self)
    @cython.locals(span=Span)
    cdef announce_writes(self, list spans)

cimport cython

from ..._describe.spans cimport Span, address_t, new_span
from ..accepted cimport AcceptedDtypes
from ..getters cimport Getter
from ..views cimport Borrowed, borrow

cdef extern from *:
    """
    typedef struct { unsigned long long start, nbytes; } Range;

    /* Empty unless the tensor is contiguous and on the device, where -1 is the host. */
    static Range contiguous_range(PyObject* capsule, PyObject* tensor, int device) {
        struct {
            char* data;
            int32_t device_type, device_id, ndim;
            uint8_t code, bits;
            uint16_t lanes;
            int64_t *shape, *strides;
            uint64_t byte_offset;
        } t;
        struct {
            uint32_t major, minor;
            void* unused[4];
            int (*describe)(void*, void*);
        }* api = PyCapsule_GetPointer(capsule, "dlpack_exchange_api");
        Range none = {0, 0};
        int64_t count = 1;

        if (!api || api->major != 1 || !api->describe || api->describe(tensor, &t)) {
            PyErr_Clear();
            return none;
        }
        if (device < 0 ? t.device_type != 1 : t.device_type != 2 || t.device_id != device)
            return none;
        while (t.ndim--) {
            if (t.shape[t.ndim] != 1 && t.strides[t.ndim] != count) return none;
            count *= t.shape[t.ndim];
        }
        return (Range){(uintptr_t)t.data + t.byte_offset, count * t.lanes * t.bits / 8};
    }
    """
    ctypedef struct Range:
        address_t start, nbytes
    Range contiguous_range(capsule, tensor, int device)

cdef int READ

@cython.final
cdef class TorchReader:
    cdef object tensor_type, parameter_type, _device, _current_stream, _increment_version, _exchange
    cdef object _data_ptr, _get_device, _is_contiguous, _is_neg, _untyped_storage
    cdef Getter _dtype, _requires_grad

    @cython.locals(found=Range, start=address_t, nbytes=address_t, base=address_t, room=address_t)
    cdef Span span(self, tensor, AcceptedDtypes dtypes, int access)
    cdef current_stream(self)
    @cython.locals(span=Span, owner=Borrowed)
    cdef announce_writes(self, list spans)

cimport cython

from .bound cimport Bound
from .slots cimport PointerSlot, ValueSlot
from .views cimport Borrowed

cdef object Marked, READ, PER_THREAD_STREAM

cdef class Binder:
    cdef public object rules
    cdef Py_ssize_t _count
    cdef bint _has_extents
    cdef list _values, _pointers
    cdef tuple _torch_tensors
    cdef object _place, _device, _pack, _cupy_array, _cupy_stream, _torch_stream

    cpdef Bound bind(self, tuple args)
    @cython.locals(
        value_slot=ValueSlot,
        slot=PointerSlot,
        address=cython.ulonglong,
        nbytes=cython.ulonglong,
        uses_cupy=bint,
        uses_torch=bint,
    )
    cpdef Bound _bind_usual(self, tuple args)

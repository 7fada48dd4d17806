cimport cython

from .slots cimport ValueSlot

@cython.final
cdef class Packer:
    cdef Py_ssize_t _size
    cdef bytearray _buffer
    cdef unsigned long long[::1] _words
    cdef float[::1] _floats
    cdef double[::1] _doubles

    @cython.locals(source=cython.p_uchar, target=cython.p_uchar, index=Py_ssize_t)
    cdef load(self, bytes arguments)
    cdef put_address(self, Py_ssize_t offset, unsigned long long address)
    @cython.locals(
        offset=Py_ssize_t, index=Py_ssize_t, bits=cython.longlong, target=cython.p_uchar,
        is_usual=bint,
    )
    cdef put_value(self, ValueSlot slot, value)
    @cython.locals(start=cython.p_char, data=object)
    cdef bytes packed(self)

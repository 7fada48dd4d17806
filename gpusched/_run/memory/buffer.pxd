# options: no_gc=True,freelist=64
cimport cython

from ..._describe.spans cimport address_t
from .host_bytes cimport copy_bytes
from .pool cimport Block, Pool

cdef Py_ssize_t PIECE
cdef bytearray _ALWAYS
cdef object _NO_LOCK

@cython.final
cdef class StagingBuffer:
    cdef Pool _pool
    cdef Py_ssize_t _nbytes
    cdef bint _is_small
    cdef tuple _pieces
    cdef bytearray _may_write
    cdef object _writing

    @cython.locals(missing=Py_ssize_t, size=Py_ssize_t, piece=Block)
    cdef bint acquire(self, bint may_wait)
    @cython.locals(piece=Block)
    cdef give_back(self)
    @cython.locals(done=Py_ssize_t, size=Py_ssize_t)
    cdef list addresses(self, Py_ssize_t position, Py_ssize_t nbytes)
    cdef fill(self, Py_ssize_t position, address_t source, Py_ssize_t nbytes)
    cdef empty_into(self, address_t destination, Py_ssize_t position, Py_ssize_t nbytes)
    cdef scatter(self, target, source)
    cdef bint may_write(self)
    cdef forbid_writing(self)
    @cython.locals(piece=Block)
    cdef address_t address_of(self, Py_ssize_t position)

@cython.locals(buffer=StagingBuffer)
cpdef StagingBuffer new_buffer(Pool pool, Py_ssize_t nbytes, bint is_small)

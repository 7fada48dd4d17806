cimport cython

cdef object SMALLEST_BLOCK

@cython.final
cdef class Block:
    cdef readonly unsigned long long address
    cdef public long long size, nbytes
    cdef public bint was_exported

@cython.final
cdef class Pool:
    cdef object _backend, _limit, _max_spare, _lock, _freeing, _pinning, _returned
    cdef bint _host
    cdef dict _spare
    cdef list _exported
    cdef readonly bint is_exact
    cdef readonly object used, spare
    cdef public object on_untidy, quiet_moment

    @cython.locals(block=Block)
    cpdef Block take(self, nbytes)
    @cython.locals(block=Block)
    cdef Block _take_latest(self, long long nbytes)
    cpdef give_back(self, Block block)
    cpdef Block allocate(self, nbytes)
    @cython.locals(block=Block, blocks=list)
    cdef _collect(self)
    @cython.locals(blocks=list)
    cdef Block _pop_spare(self, size)
    cdef bint _exceeds_limit(self, nbytes)
    cdef _size_for(self, nbytes)

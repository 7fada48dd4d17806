cdef class Spoils:
    cdef object _by_size
    cdef public long long count, prune_at

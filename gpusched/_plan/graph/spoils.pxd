cdef class Spoils:
    cdef object _open, _told
    cdef public long long count
    cdef long long _prune_at, _told_until

cimport cython

from ..._guard.views cimport ArrayView

cdef extern from *:
    """
    #define copy_in_c(to, from, nbytes) memcpy((void *)(to), (const void *)(from), nbytes)

    static inline void copy_parts_in_c(size_t table, size_t count, const volatile char *may_go_on) {
      const unsigned long long *part = (const unsigned long long *)table, *end = part + count;
      Py_BEGIN_ALLOW_THREADS
      for (; part < end && *may_go_on; part += 3) copy_in_c(part[0], part[1], part[2]);
      Py_END_ALLOW_THREADS
    }
    """
    void copy_in_c(size_t destination, size_t source, size_t nbytes)
    void copy_parts_in_c(size_t table, size_t count, const char* may_go_on)

cdef bint IS_COMPILED

cpdef copy_bytes(size_t destination, size_t source, size_t nbytes)
cpdef ArrayView without_repeats(ArrayView view)
cpdef tuple layout_of(ArrayView view)

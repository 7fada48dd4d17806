cimport cython

cdef tuple _NEVER_ARRAYS

@cython.locals(found=list, seen=set, pending=list)
cpdef list leaves(values)

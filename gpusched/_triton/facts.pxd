cimport cython

cdef dict _frameworks, _facts_by_dtype

@cython.locals(framework=str, is_aligned=bint)
cpdef str quick_fact(argument)
cdef str _integer_fact(value)
cdef bint _is_aligned(view)

cimport cython

from .facts cimport quick_fact

@cython.locals(facts=list, known=dict)
cpdef tuple specialize(function, tuple args, place)
cpdef check_sizes(kernel, grid, block, total, shared)
cpdef tuple count_programs(chosen, tuple args, grid)
@cython.locals(parameters=tuple, position=Py_ssize_t)
cdef list _facts_of(function, tuple args, place)
cdef _constant_fact(value)
@cython.locals(names=tuple, position=Py_ssize_t)
cdef dict _by_name(function, tuple args)

cpdef loaded(str module, str name)
cpdef bint is_a(obj, str module, str name) except -1

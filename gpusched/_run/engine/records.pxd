from ..._plan.dispatch.streams cimport Stream
from .op cimport Op

cdef object _Draft, LaunchRecord

cpdef record_of(Op op, Stream stream, follows)

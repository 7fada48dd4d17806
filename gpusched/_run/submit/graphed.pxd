cimport cython

from .replays cimport replay_or_need
from .shortcuts cimport Shortcuts

cdef object Graphed, NeedsResults

cdef class GraphedRequest

@cython.final
cdef class GraphedCalls:
    cdef readonly object place, runs_on_stream, graphs
    cdef readonly Shortcuts shortcuts
    cdef object _pump_replays, _room, _workers

    @cython.locals(request=GraphedRequest)
    cpdef request(self, function, tuple args, touches)

@cython.final
cdef class GraphedRequest:
    cdef GraphedCalls _calls
    cdef object _graphed, _args, _keywords, _need, _touches

    @cython.locals(shortcuts=Shortcuts)
    cpdef compose(self, part, bint has_room)

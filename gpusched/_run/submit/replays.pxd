from ..._graphed.recording cimport Recording
from ..calls.spares cimport Spares
from ..work.replay cimport new_replay

cpdef replay_or_need(
    graphed, Recording recording, list leaves, list starts, spans, producers, Spares spares,
    bint has_room,
)

"""Which dead nodes must stay in the order, to spoil their bytes when their turn comes."""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Sequence

from .node import NO_OP, Node
from .spoils import MOST_LAYERS


def needless_dead(nodes: Sequence[Node]) -> list[Node]:
    """The dead among `nodes`, which are in admission order, whose absence nobody could notice."""
    needless = []
    next_waiting = sys.maxsize  # the serial of the first live node behind this one
    layers: Counter[tuple[int, int]] = Counter()  # the newer spoils that come before that node
    for node in reversed(nodes):
        if node.kind != NO_OP:
            if not node.released:
                next_waiting = node.serial
                layers.clear()
            continue

        node.spoils = [
            spoil
            for spoil in node.spoils
            if spoil.failure.stops(next_waiting)
            and spoil.memory() is not None
            and layers[spoil.start, spoil.end] < MOST_LAYERS
        ]
        layers.update((spoil.start, spoil.end) for spoil in node.spoils)
        if not node.spoils:
            needless.append(node)
    return needless

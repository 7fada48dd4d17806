"""The pump's commands, as calls of a backend's methods."""

from __future__ import annotations

from ..._graphed import cuda
from ...backend import Backend, Command, Opcode


def execute(backend: Backend, stream: int, command: Command) -> None:
    if command[0] == Opcode.LAUNCH:
        backend.launch(stream, *command[1:])
    elif command[0] == Opcode.GRAPH:
        cuda.launch(command[1], stream)
    elif command[0] == Opcode.COPY:
        backend.copy(stream, *command[1:])
    elif command[0] == Opcode.COPY_ROWS:
        backend.copy_rows(stream, *command[1:])
    else:
        backend.zero(stream, *command[1:])

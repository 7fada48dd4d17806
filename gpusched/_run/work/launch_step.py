"""A validated launch among a program's steps, and the pump's commands for such steps."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from ..._guard.arrays import ArrayView
from ..._guard.bound import HostArgument
from ...backend import Command, Opcode
from ..device.kernels import LaunchPlan

LAUNCH = Opcode.LAUNCH

Locate = Callable[[ArrayView], Sequence[tuple[int, int, int]]]
"""Where the device finds an array: the offset, address and size of each of its pieces."""


class LaunchStep:
    __slots__ = ("arguments", "command", "plan", "staged", "window")

    plan: LaunchPlan
    arguments: bytes
    staged: Sequence[HostArgument]
    window: ArrayView | None
    command: Command | None  # if that is the same on every run

    def commands(self, locate: Locate, events: Iterator[int], overlaps: bool) -> list[Command]:
        arguments = self.arguments
        for host in self.staged:
            ((_, address, _),) = locate(host.view)
            arguments = _with_address(arguments, host.offset, address)

        prepared, attrs = self.plan.prepared, self.plan.attrs
        if attrs is not None and (prepared is None or (overlaps and attrs._dependent)):
            window = None if self.window is None else (self.window.address, self.window.nbytes)
            handles = [next(events) for _ in attrs._events]
            prepared = self.plan.prepare(window, handles, eager=overlaps)
        return [(LAUNCH, prepared, arguments)]


def _with_address(arguments: bytes, offset: int, address: int) -> bytes:
    patched = bytearray(arguments)
    data = patched  # compiled, a pointer
    for index in range(8):
        data[offset + index] = (address >> 8 * index) & 0xFF
    result: Any = data[: len(arguments)]  # which is `bytes` already, if compiled
    return result if type(result) is bytes else bytes(result)


def new_launch_step(
    plan: LaunchPlan, arguments: bytes, staged: Sequence[HostArgument], window: ArrayView | None
) -> LaunchStep:
    """Compiled, this is a C call where a constructor is a Python one."""
    step = LaunchStep.__new__(LaunchStep)
    step.plan = plan
    step.arguments = arguments
    step.staged = staged
    step.window = window
    is_fixed = plan.is_simple and not staged
    step.command = (LAUNCH, plan.prepared, arguments) if is_fixed else None
    return step


def commands_of(
    steps: list[Any], locate: Locate, events: Iterator[int], first_overlaps: bool
) -> list[Command]:
    commands: list[Command] = []
    overlaps = first_overlaps
    for step in steps:
        launch = step if type(step) is LaunchStep else None
        if launch is not None and launch.command is not None:
            commands.append(launch.command)
        else:
            commands += step.commands(locate, events, overlaps)
        overlaps = True
    return commands


def hash_of_numbers(steps: list[Any]) -> int:
    """Of the numbers that all the launches are given."""
    numbers = []
    for step in steps:
        if type(step) is LaunchStep:
            launch = step
            numbers.append(launch.plan.kernel.variant(launch.arguments))
    return hash(tuple(numbers))

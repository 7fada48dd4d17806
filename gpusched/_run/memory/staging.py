"""The host arrays of one run, on their way through pinned memory and back."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from ..._guard.views import ArrayView
from ...backend import Command, Opcode
from .buffer import StagingBuffer, new_buffer
from .host_bytes import BYTE, elements_in, packed_in, range_of
from .pool import Block, Pool
from .regions import Region, StagingPlan
from .snapshots import Snapshot, Snapshots

COPY = Opcode.COPY


class HostStaging:
    """Small mirrors are *joined* in one block, unless the backend checks each array's bounds."""

    __slots__ = ("_buffer", "_device", "_is_joined", "_mirrors", "_snapshots", "_taken", "plan")

    plan: StagingPlan
    _buffer: StagingBuffer
    _device: Pool
    _is_joined: bool
    _mirrors: tuple[Block, ...]
    _snapshots: Snapshots | None
    _taken: dict[ArrayView, Snapshot] | None

    # Going in

    def snapshot(self, snapshots: Snapshots, has_writer: Callable[[int, int], bool]) -> None:
        """Copy the sources now, for a caller who cannot wait for `copy_in`."""
        self._snapshots, self._taken = snapshots, {}
        for region in self.plan.regions:
            for view in region.sources:
                self._taken[view] = snapshots.take(
                    view,
                    with_gaps=not region.is_packed,
                    awaits_writer=has_writer(view.start, view.end),
                )

    def acquire(self, may_wait: bool) -> bool:
        """Get the memory. Without `may_wait`, get what is at hand and say whether that was all."""
        if not self._buffer.acquire(may_wait):
            return False
        plan = self.plan
        while len(self._mirrors) < (1 if self._is_joined else plan.mirrors):
            region = plan.regions[len(self._mirrors)]
            nbytes = plan.mirrors_end if self._is_joined else region.nbytes
            mirror = self._device.allocate(nbytes) if may_wait else self._device.take(nbytes)
            if mirror is None:
                return False
            self._mirrors += (mirror,)
        return True

    def copy_in(self) -> None:
        for region in self.plan.regions:
            for view in region.sources:
                position = region.position + region.offset_of(view.start)
                if self._taken or region.is_packed:
                    self._gather(view, position, region.is_packed)
                else:
                    self._buffer.fill(position, view.start, view.end - view.start)

    def _gather(self, view: ArrayView, position: int, is_packed: bool) -> None:
        data = self._taken[view].contents() if self._taken else range_of(view)
        if is_packed:
            gathered = np.empty(view.nbytes, BYTE)
            np.copyto(packed_in(gathered, view), elements_in(data, view))
            data = gathered
        self._buffer.fill(position, data.ctypes.data, len(data))

    def drop_snapshots(self) -> None:
        while self._snapshots is not None and self._taken:
            self._snapshots.drop(self._taken.popitem()[1])

    # On the device

    def locate(self, view: ArrayView) -> list[tuple[int, int, int]]:
        """Where the device finds a view: the offset, address and size of each of its pieces.

        It is passed around as a value, which a compiled method of a final class cannot be.
        """
        return self._locate(view)

    def _locate(self, view: ArrayView) -> list[tuple[int, int, int]]:
        if view.host is None:
            return in_place(view)
        region = self.plan.region_of(view)
        offset = region.offset_of(view.address)
        if region.has_mirror:
            return [(0, self._mirror_of(region) + offset, view.nbytes)]
        return self._buffer.addresses(region.position + offset, view.nbytes)

    def around(self, commands: list[Command]) -> list[Command]:
        """Add to a new list of commands those that fill the mirrors, and that read them back."""
        if self._is_joined:
            return self._around_joined(commands)
        uploads: list[Command] = []
        downloads: list[Command] = []
        for index, mirror in enumerate(self._mirrors):
            region = self.plan.regions[index]
            for done, pinned, size in self._buffer.addresses(region.position, region.nbytes):
                if region.sources:
                    uploads.append((COPY, mirror.address + done, pinned, size))
                if region.targets:
                    downloads.append((COPY, pinned, mirror.address + done, size))
        return uploads + commands + downloads if self._mirrors else commands

    def _around_joined(self, commands: list[Command]) -> list[Command]:
        plan, mirror = self.plan, self._mirrors[0]
        pinned, first = self._buffer.address_of(0), plan.download_start
        if plan.upload_end:
            commands.insert(0, (COPY, mirror.address, pinned, plan.upload_end))
        if first < plan.mirrors_end:
            commands.append(
                (COPY, pinned + first, mirror.address + first, plan.mirrors_end - first)
            )
        return commands

    def _mirror_of(self, region: Region) -> int:
        mirror = self._mirrors[0 if self._is_joined else region.index]
        return mirror.address + (region.position if self._is_joined else 0)

    # Coming back

    def copy_back(self) -> None:
        for region in self.plan.regions:
            for view in region.targets:
                position = region.position + region.offset_of(view.start)
                if view.contiguous:
                    self._buffer.empty_into(view.start, position, view.nbytes)
                else:
                    self._scatter(view, position, region.is_packed)

    def _scatter(self, view: ArrayView, position: int, is_packed: bool) -> None:
        data = np.empty(view.nbytes if is_packed else view.end - view.start, BYTE)
        self._buffer.empty_into(data.ctypes.data, position, len(data))
        source = (packed_in if is_packed else elements_in)(data, view)
        self._buffer.scatter(elements_in(range_of(view), view), source)

    def written(self) -> list[ArrayView]:
        """After `copy_back`."""
        regions = self.plan.regions if self._buffer.may_write() else ()
        return [view for region in regions for view in region.targets]

    def forbid_writing(self) -> None:
        """Once this returns, no host array is written."""
        self._buffer.forbid_writing()

    def give_back(self) -> None:
        self.drop_snapshots()
        self._buffer.give_back()
        mirrors, self._mirrors = self._mirrors, ()
        for mirror in mirrors:
            self._device.give_back(mirror)


def in_place(view: ArrayView) -> list[tuple[int, int, int]]:
    """As `HostStaging.locate`, for an array that is not staged."""
    return [(0, view.address, view.nbytes)]


def new_staging(plan: StagingPlan, pinned: Pool, device: Pool) -> HostStaging:
    """Compiled, this is a C call where a constructor is a Python one."""
    staging = HostStaging.__new__(HostStaging)
    staging.plan = plan
    staging._buffer = new_buffer(pinned, plan.nbytes, plan.is_small)
    staging._device = device
    staging._is_joined = plan.mirrors > 0 and plan.is_small and not device.is_exact
    staging._mirrors = ()
    staging._snapshots = staging._taken = None
    return staging

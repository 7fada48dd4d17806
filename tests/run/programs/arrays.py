"""The memory that programs work on, and the ways in which they pass parts of it."""

import ctypes
import threading
import weakref

import numpy as np

import gpusched
from run.programs.history import LENGTH


class Temporary:
    """The owner of memory that only the scheduler keeps alive."""


class Array:
    """`LENGTH` rows of `program.width` elements."""

    def __init__(self, program):
        self.program = program
        self.size = LENGTH * program.width

    async def fill(self, contents):
        self.memory()[:] = contents

    def memory(self):
        """The elements themselves, behind the scheduler's back."""
        return np.ctypeslib.as_array((ctypes.c_uint32 * self.size).from_address(self.address))

    def part(self, view):
        """An argument for these rows."""
        raise NotImplementedError

    def source(self, step):
        """An argument for the rows that a kernel reads."""
        return self.part(step.source)

    def close(self):
        pass

    def _slice(self, view):
        width = self.program.width
        return slice(view.start * width, (view.start + view.length) * width)


class OnDevice(Array):
    async def fill(self, contents):
        self.array = await self.program.sched.to_device(contents)
        self.address = self.program.sched.pointer_info(self.array).device_address

    def part(self, view):
        return self.array[self._slice(view)]

    def source(self, step):
        part = self.part(step.source)
        if self.program.random.random() < 0.5:
            return part
        owner = Temporary()
        step.temporary = weakref.ref(owner)
        address = self.address + 4 * self._slice(step.source).start
        return gpusched.pointer(address, part.nbytes, owner=owner)


class Movable(Array):
    """Another library's device array, which can be given new memory as a resized tensor is."""

    def __init__(self, program):
        super().__init__(program)
        self._blocks = [program.device.allocate(4 * self.size) for _ in range(4)]
        self.address, *self.spare_blocks = self._blocks
        self._windows = {}

    def move(self):
        old = self.memory()
        self.address = self.spare_blocks.pop()
        self.memory()[:] = old
        old[:] = 0xDEAD

    def part(self, view):
        return self._windows.setdefault(view, Window(self, self._slice(view)))

    def close(self):
        for address in self._blocks:
            self.program.device.free(address)


class Window:
    """A view that follows its array wherever that goes."""

    def __init__(self, array, elements):
        self._array, self._elements = array, elements

    @property
    def __cuda_array_interface__(self):
        return self._array.memory()[self._elements].__array_interface__


class OnHost(Array):
    def __init__(self, program):
        super().__init__(program)
        self._array = np.empty(self.size, "uint32")

    def memory(self):
        return self._array

    def part(self, view):
        return self._array[self._slice(view)]


class Pinned(Array):
    """Host memory that is used in place, and so behaves as the device's does.

    Its parts are known to the scheduler only by their addresses.
    """

    async def fill(self, contents):
        self._array = await self.program.sched.pinned(self.size, "uint32")
        self._array[:] = contents
        self.address = self._array.ctypes.data
        self._earlier_threads = set(threading.enumerate())

    def part(self, view):
        return self.memory()[self._slice(view)]

    def close(self):
        """It has outlived its scheduler. Once it is dropped, a thread frees it and then ends."""
        del self._array
        for thread in set(threading.enumerate()) - self._earlier_threads:
            if thread.name == "gpusched-exports":
                thread.join(self.program.patience)


class Wrapped(Array):
    """Host memory that outlives every object through which the scheduler is given it."""

    def __init__(self, program):
        super().__init__(program)
        self._buffer = bytearray(4 * self.size)

    def memory(self):
        return np.frombuffer(self._buffer, "uint32")

    def part(self, view):
        whole = self.program.random.choice([self.memory(), memoryview(self._buffer).cast("I")])
        return whole[self._slice(view)]


ARRAYS = {  # "host" in a name tells the replay that the array is staged
    "device0": OnDevice,
    "device1": OnDevice,
    "movable": Movable,
    "pinned": Pinned,
    "host0": OnHost,
    "host1": Wrapped,
}

"""A program that counts the lines of gpusched which the loop runs for crowds of two sizes.

It is a process of its own, since it imports the package from its .py files: compiled code has no
lines to count. A scan inside one call of a built-in, such as `list.remove`, counts as one line.
"""

import asyncio
import json
import logging
import sys
from importlib.util import find_spec, spec_from_file_location
from pathlib import Path

ROOT = Path(find_spec("gpusched").origin).parent


class SourceFinder:
    @staticmethod
    def find_spec(name, path=None, target=None):
        package, *parts = name.split(".")
        file = ROOT.joinpath(*parts).with_suffix(".py")
        is_ours = package == "gpusched" and parts and file.is_file()
        return spec_from_file_location(name, file) if is_ours else None


class Meter:
    """Counts lines on this thread: in all, and in the event loop's longest turn."""

    def __init__(self):
        self.lines = self.longest_turn = 0

    def _on_call(self, frame, event, argument):
        file = frame.f_code.co_filename
        return self._on_line if file.startswith(f"{ROOT}/") and "/testing/" not in file else None

    def _on_line(self, frame, event, argument):
        self.lines += 1
        return self._on_line

    async def _beat(self):
        while True:
            before = self.lines
            await asyncio.sleep(0)
            self.longest_turn = max(self.longest_turn, self.lines - before)

    async def measure(self, work, *, by_turn=False):
        beating = asyncio.create_task(self._beat() if by_turn else asyncio.sleep(0))
        await asyncio.sleep(0)
        sys.settrace(self._on_call)
        try:
            await work
            await asyncio.sleep(0)
        finally:
            sys.settrace(None)
            beating.cancel()


async def count(name, size):
    import gpusched
    from run.support import KERNELS, Device
    from run.test_crowds import CROWDS, ENDINGS

    case, settings = (CROWDS | ENDINGS)[name]
    device, meter = Device(), Meter()
    async with gpusched.Scheduler(device, **{"max_queued": 100_000} | settings) as sched:
        for kernel in KERNELS:
            await sched.load(kernel)
        x = await sched.zeros(size + 50, "uint32")
        if name in CROWDS:
            await meter.measure(case(sched, device, x, size))
            return meter.lines / size
        await case(sched, device, x, size)

        async def end():
            device.release()  # only now, or the kernel might end before the meter had started
            await sched.drain()

        await meter.measure(end(), by_turn=True)
        return meter.longest_turn


if __name__ == "__main__":
    sys.meta_path.insert(0, SourceFinder)
    logging.disable()
    for request in sys.stdin:
        print(asyncio.run(count(*json.loads(request))), flush=True)

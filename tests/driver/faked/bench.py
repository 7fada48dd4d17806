"""A pump on the fake driver, with a test in the place of the event loop."""

import ctypes
import select
import struct
import time
from contextlib import contextmanager

from driver.faked.controls import A_WHILE, PATIENCE, PTX, eventually
from gpusched._run.device.threaded_pump import ThreadedPump
from gpusched.backend import Image, LaunchSpec, Opcode
from gpusched_driver import create_backend

LAYOUTS = {"note": ((0, 8), (8, 4)), "spin": ((0, 8),), "trap": (), "multiprocessors": ((0, 8),)}
LOG_WORDS = 1 << 14


class Bench:
    """`a`, `b` and `c` are the pump's streams, and `theirs` is a framework's."""

    def __init__(self, fake, backend, timing):
        self.fake = fake
        self.backend = backend
        self.module, _ = backend.load_module(Image("ptx", PTX.encode()))
        self.functions = {name: backend.find_function(self.module, name)[0] for name in LAYOUTS}
        self.plans = {name: self.plan(name) for name in LAYOUTS}
        self.streams = [backend.create_stream() for _ in range(4)]
        self.a, self.b, self.c, self.theirs = self.streams
        self.log_address = backend.allocate(4 * LOG_WORDS, host=True)
        self._log = (ctypes.c_uint32 * LOG_WORDS).from_address(self.log_address)
        self._log[0] = 0
        self.finished = []
        self.pump = backend.create_pump(timing=timing) or ThreadedPump(backend, timing=timing)

    def plan(self, name, *, threads=1, attributes=b"", **facts):
        spec = LaunchSpec((1, 1, 1), (threads, 1, 1), 0, LAYOUTS[name], attributes, **facts)
        return self.backend.prepare(self.functions[name], spec)

    # Commands

    def note(self, value, plan=None):
        """A launch that appends `value` to `self.log`."""
        arguments = struct.pack("QI", self.log_address, value)
        return Opcode.LAUNCH, plan or self.plans["note"], arguments

    def illegal(self):
        """A launch that the driver refuses."""
        return self.note(0, self.plan("note", threads=2048))

    def spin(self, seconds):
        return Opcode.LAUNCH, self.plans["spin"], struct.pack("Q", int(seconds * 1e9))

    def trap(self):
        return Opcode.LAUNCH, self.plans["trap"], b""

    @property
    def log(self):
        return self._log[1 : self._log[0] + 1]

    def submit(self, stream, *commands, waits=(), producers=()):
        return self.pump.submit(stream, commands, waits, [(handle, None) for handle in producers])

    def launch_theirs(self, value):
        self.backend.launch(self.theirs, *self.note(value)[1:])

    # Being the event loop. It sleeps whenever it is allowed to, so a lost wake-up fails any test.

    def is_readable(self, timeout=0):
        return bool(select.select([self.pump.fileno()], [], [], timeout)[0])

    def run_until(self, condition):
        deadline = time.monotonic() + PATIENCE
        while True:
            self.finished += self.pump.poll()
            if condition():
                return
            assert time.monotonic() < deadline, f"stuck, with the failure {self.pump.failure()}"
            if self.pump.rest():
                assert self.is_readable(PATIENCE), "the pump never woke the loop"

    def finish(self, *tickets):
        self.run_until(lambda: set(tickets) <= set(self.finished))

    def await_failure(self):
        self.run_until(self.pump.failure)
        return self.pump.failure()

    def await_issue(self):
        """Return once every job so far has been issued, or one has been refused."""
        marker = self.pump.signal(self.theirs, ())
        self.run_until(lambda: marker in self.finished or self.pump.failure())

    def idle(self):
        time.sleep(A_WHILE)
        self.finished += self.pump.poll()

    @contextmanager
    def backlog(self):
        """Let the jobs that are submitted inside the block reach the pump all at once."""
        with self.fake.stalling("cuEventQuery"):
            self.submit(self.c)
            eventually(lambda: self.fake["stalled"])
            yield

    def close(self):
        self.pump.close()
        self.backend.free(self.log_address, host=True)
        self.backend.unload_module(self.module)
        for stream in self.streams:
            self.backend.destroy_stream(stream)


@contextmanager
def open_bench(fake, pump_name, *, timing=False, folding=True):
    """Unless the device faults, the pump must leave nothing behind in the driver."""
    before = fake.resources()
    backend = create_backend(pump=pump_name, folding=folding)
    backend.open(0)
    with backend.attached():
        bench = Bench(fake, backend, timing)
        assert bench.pump.name == pump_name
        try:
            yield bench
        finally:
            bench.pump.close()
        if not fake["fault"]:
            bench.close()
            eventually(lambda: fake.resources() == before)

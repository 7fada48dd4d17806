import time

from run.support import TOP, kernel


def eventually(condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.0005)


def plug(sched, device):
    """With `max_in_flight=1`, keep all later work queued until the device is released."""
    device.hold()
    launch = sched.submit(kernel("plug"), grid=1, priority=TOP)
    eventually(device.unfinished)
    return launch

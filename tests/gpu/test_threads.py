"""A launch from any thread follows that thread's current stream, and not the event loop's."""

from concurrent.futures import ThreadPoolExecutor

import anyio.to_thread
import numpy as np
import pytest

from gpu.support import MS, add, make_backend
from gpu.test_frameworks import COPY, FRESH, SLOW_FILL, STALE
from gpusched import ArgumentError, Batch, BlockingScheduler

pytestmark = pytest.mark.gpu

ONE = {"grid": 1, "block": 1}


@pytest.fixture
def blocking():
    with BlockingScheduler(make_backend()) as sched:
        sched.load(COPY)
        yield sched


class Framework:
    """Zeroed arrays and a side stream of CuPy's or PyTorch's."""

    def __init__(self, name):
        self._cupy = cupy = pytest.importorskip("cupy")
        self._fill = cupy.RawKernel(SLOW_FILL, "slow_fill")
        self._fill.compile()
        if name == "cupy":
            self.x, self.y = cupy.zeros((2, 1), "float32")
            self.on_the_side = self._stream = cupy.cuda.Stream(non_blocking=True)
        else:
            torch = pytest.importorskip("torch")
            self.x, self.y = torch.zeros(2, 1, device="cuda")
            self._side = torch.cuda.Stream()
            self.on_the_side = torch.cuda.stream(self._side)
            self._stream = cupy.cuda.ExternalStream(self._side.cuda_stream)
        self._target = cupy.asarray(self.x)
        cupy.cuda.Device().synchronize()

    def fill_slowly(self):
        """Queue the write of `x` on the side stream."""
        arguments = self._target, np.float32(FRESH), np.uint64(300 * MS)
        self._fill((1,), (1,), arguments, stream=self._stream)

    def result(self):
        self._cupy.cuda.Device().synchronize()
        return self.y.item()


@pytest.fixture(params=["cupy", "torch"])
def framework(request):
    return Framework(request.param)


WAYS = {
    "launch": lambda sched, x, y: sched.launch(COPY, x, y, **ONE),
    "submit_nowait": lambda sched, x, y: sched.submit_nowait(COPY, x, y, **ONE).wait(),
    "batch": lambda sched, x, y: sched.launch(Batch().launch(COPY, x, y, **ONE)),
    "copy": lambda sched, x, y: sched.copy(y, x),
    "transfers": lambda sched, x, y: sched.copy(y, sched.to_host(sched.to_device(x))),
}


@pytest.mark.parametrize("way", WAYS)
def test_work_follows_the_calling_threads_stream(blocking, framework, way):
    with framework.on_the_side:
        framework.fill_slowly()
        WAYS[way](blocking, framework.x, framework.y)
    assert framework.result() == FRESH


def test_control_without_that_stream_it_reads_too_early(blocking, framework):
    framework.fill_slowly()
    blocking.launch(COPY, framework.x, framework.y, **ONE)
    assert framework.result() == STALE


@pytest.mark.anyio
async def test_so_it_does_over_a_scheduler_that_has_yet_to_load_the_kernel(sched, framework):
    def handler():
        with framework.on_the_side:
            framework.fill_slowly()
            BlockingScheduler.over(sched).launch(COPY, framework.x, framework.y, **ONE)

    await anyio.to_thread.run_sync(handler)
    assert framework.result() == FRESH


def test_a_thread_that_is_capturing_is_refused(blocking):
    cupy = pytest.importorskip("cupy")
    x, y = cupy.zeros((2, 1), "float32")
    with cupy.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        with pytest.raises(ArgumentError, match="captured"):
            blocking.launch(COPY, x, y, **ONE)
        stream.end_capture()


def test_a_thread_hands_a_launch_off_to_its_stream(blocking):
    cupy = pytest.importorskip("cupy")
    framework = Framework("cupy")
    with framework.on_the_side:
        framework.fill_slowly()
        launch = blocking.submit(COPY, framework.x, framework.y, **ONE)
    with cupy.cuda.Stream(non_blocking=True) as consumer:
        launch.hand_off(consumer)
        assert framework.y.get() == FRESH


def test_a_thread_exports_a_device_array(blocking):
    torch = pytest.importorskip("torch")
    x = blocking.to_device(np.arange(3, dtype="float32"))
    assert torch.from_dlpack(x).tolist() == torch.as_tensor(x, device="cuda").tolist() == [0, 1, 2]


def test_a_call_follows_the_calling_threads_stream(blocking, framework):
    def copy(x, y):
        y[:] = x

    blocking.call(copy, framework.x, framework.y)  # whatever it must load, it loads now
    with framework.on_the_side:
        framework.fill_slowly()
        blocking.call(copy, framework.x, framework.y)
    assert framework.result() == FRESH


def test_a_call_runs_in_the_calling_threads_autocast_mode(blocking):
    torch = pytest.importorskip("torch")
    x = torch.ones(8, 8, device="cuda")
    with torch.autocast("cuda", torch.float16):
        assert blocking.call(torch.matmul, x, x).dtype == torch.float16
    assert blocking.call(torch.matmul, x, x).dtype == torch.float32


def test_a_batchers_item_follows_the_calling_threads_stream(blocking, framework):
    echo = blocking.batched(lambda stack: stack, max_size=4, to_host=True)
    assert echo(framework.x) == STALE
    with framework.on_the_side:
        framework.fill_slowly()
        assert echo(framework.x) == FRESH


def test_a_thread_waits_for_a_stream(blocking):
    framework = Framework("cupy")
    framework.fill_slowly()
    blocking.wait_for(framework.on_the_side)
    assert framework.on_the_side.done


def test_many_threads_each_on_a_stream_of_its_own(blocking):
    cupy = pytest.importorskip("cupy")

    def work(number):
        with cupy.cuda.Stream(non_blocking=True):
            ones, total = cupy.ones(256, "float32"), cupy.zeros(256, "float32")
            for _ in range(25):
                total += number
                blocking.launch(add, total, ones, total, 256, grid=1, block=256)
            return set(total.get().tolist())

    with ThreadPoolExecutor(16) as threads:
        assert list(threads.map(work, range(16))) == [{25 * (n + 1)} for n in range(16)]

"""What a call's function is given, and what its caller gets back."""

import contextvars
import functools
import threading
import weakref
from collections import namedtuple

import numpy as np
import pytest

import gpusched
from calls.support import adding, streamed
from gpusched import ArgumentError, DependencyFailed, GpuSchedError, ValidationError, read, write
from run.support import LARGE, add, error_of, fill, host, is_gone, kernel, look, mix, values

pytestmark = pytest.mark.anyio


async def test_it_returns_its_value_from_one_long_lived_thread(sched):
    threads = {await sched.call(threading.current_thread) for _ in range(5)}
    assert len(threads) == 1
    assert threading.current_thread() not in threads
    assert await sched.call(functools.partial(int, base=2), "101") == 5
    assert sched.statistics().done == 6


async def test_a_submitted_call_has_its_result_only_once_it_is_done(sched, gate):
    wait = gate()
    call = await sched.submit_call(lambda: wait() or 7)
    await wait.entered()
    assert (call.state, call.name, sched.statistics().in_flight) == ("running", "<lambda>", 1)
    with pytest.raises(GpuSchedError, match="no result yet"):
        call.result  # noqa: B018
    wait.open()
    assert (await call).result == 7


async def test_arrays_come_unwrapped_in_their_containers(sched):
    Pair = namedtuple("Pair", "left right")
    x, y, untouched = await sched.zeros(1, "uint32"), host(1), [1]
    got = await sched.call(lambda *a: a, read(x), {"pair": Pair(write(y), 2)}, untouched)
    assert got[0] is x
    assert got[1]["pair"].left is y
    assert got[2] is untouched


async def test_it_sees_its_callers_context_variables_and_cannot_change_them(sched):
    request = contextvars.ContextVar("request")
    request.set("mine")
    assert await sched.call(lambda: (request.get(), request.set("its"))[0]) == "mine"
    assert request.get() == "mine"


async def test_it_takes_its_callers_pytorch_modes(sched):
    torch = pytest.importorskip("torch")

    def modes():
        autocast = torch.is_autocast_enabled("cpu") and torch.get_autocast_dtype("cpu")
        return torch.is_grad_enabled(), torch.is_inference_mode_enabled(), autocast

    for mode in torch.no_grad(), torch.inference_mode(), torch.autocast("cpu"), torch.enable_grad():
        with mode:
            assert await sched.call(modes) == modes()


async def test_it_takes_arrays_that_no_kernel_could(sched):
    torch = pytest.importorskip("torch")
    odd = [
        np.broadcast_to(host(1), (3, 3)),
        np.ma.masked_equal(host(1, 2), 1),
        np.array([None]),
        torch.nn.Parameter(torch.ones(2)),
        torch.ones(2, dtype=torch.cfloat).conj(),
        torch.eye(2).to_sparse(),
        torch.empty(2, device="meta"),
        (await sched.zeros(4, "uint32"))[::2],
        np.ndarray,
    ]
    assert await sched.call(len, odd) == len(odd)
    await sched.call(lambda weight: weight.data.add_(1), write(odd[3]))
    assert odd[3].tolist() == [2, 2]
    assert isinstance(await error_of(sched.call(len, write(odd[0]))), ArgumentError)


async def test_its_exception_reaches_its_caller_as_it_is_and_spoils_nothing(sched):
    x, error = await sched.zeros(1, "uint32"), KeyError("mine")

    def fail(x):
        raise error

    for _ in range(2):  # the second time, its traceback has this task's frame
        with pytest.raises(KeyError) as caught:
            await sched.call(fail, x)
        assert caught.value is error
    with pytest.raises(RuntimeError, match="StopIteration"):
        await sched.call(next, iter(()))
    assert (await values(sched, x), sched.statistics().failed) == ([0], 3)


async def test_a_submitted_call_that_raises_spoils_all_that_it_may_write(sched):
    x, y = await sched.zeros(1, "uint32"), await sched.zeros(1, "uint32")
    call = await sched.submit_call(lambda *_: 1 / 0, x, read(y))
    assert await values(sched, y) == [0]
    error = await error_of(sched.to_host(x))
    assert isinstance(error, DependencyFailed)
    assert "ZeroDivisionError" in str(error)
    with pytest.raises(ZeroDivisionError):
        await call
    with pytest.raises(ZeroDivisionError):
        call.result  # noqa: B018


@streamed
async def test_what_it_queued_before_raising_is_waited_for(sched, device):
    box = [await sched.zeros(1, "uint32")]
    device.hold()
    call = await sched.submit_call(lambda x: adding(1)(x) or 1 / 0, box[0])
    reader = await sched.submit(look, box[0], grid=1)
    box.pop().release()
    assert isinstance(await error_of(reader), DependencyFailed)
    assert (call.state, sched.statistics().device_bytes) == ("running", 4)
    device.release()
    await sched.drain()
    assert (call.state, sched.statistics().device_bytes) == ("failed", 0)


async def test_an_array_released_after_its_call_was_admitted_serves_that_call(sched, gate):
    blocker = gate()
    x, total = await sched.zeros(2, "uint32"), await sched.zeros(1, "uint32")

    def use(x, total):
        blocker()
        adding(1)(x[:1])
        assert x.__dlpack__() is not None
        adding(7)(total)

    call = await sched.submit_call(use, x, total)
    x.release()
    blocker.open()
    await call
    assert await values(sched, total) == [7]
    assert sched.statistics().device_bytes == 4
    assert "released" in str(await error_of(sched.call(adding(1), x)))


async def test_a_container_that_holds_itself_may_hold_only_unwrapped_arrays(sched):
    x = await sched.zeros(1, "uint32")
    ring = [read(x)]
    ring.append(ring)
    assert "contains itself" in str(await error_of(sched.call(len, ring)))
    ring[0] = x
    assert await sched.call(len, ring) == 2


async def test_nothing_is_kept_of_its_arguments_or_its_result(sched):
    box = [host(1)]
    argument = weakref.ref(box[0])
    result = weakref.ref(await sched.call(np.copy, box.pop()))
    assert is_gone(argument)
    assert is_gone(result)


async def test_what_cannot_be_called_is_refused_at_once(sched):
    async def coroutine(): ...

    class Awaited:
        async def __call__(self): ...

    def generator():
        yield

    for bad, words in [
        (coroutine, "async def"),
        (functools.partial(coroutine), "async def"),
        (Awaited(), "async def"),
        (generator, "generator"),
        (3, "not int"),
        (add, "sched.launch"),
    ]:
        for method in sched.call, sched.submit_call:
            with pytest.raises(ValidationError, match=words):
                await method(bad)
    with pytest.raises(TypeError, match=r"functools\.partial"):
        await sched.call(int, "1", base=2)
    with pytest.raises(ArgumentError, match="touches"):
        await sched.call(int, touches=[3])
    assert sched.statistics().done == sched.statistics().failed == 0
    with pytest.raises(ValidationError, match="returned a coroutine"):
        await sched.call(lambda: coroutine())


# current_stream


async def test_current_stream_works_only_inside_a_call(sched):
    with pytest.raises(GpuSchedError, match=r"sched\.call"):
        gpusched.current_stream()
    stream = await sched.call(gpusched.current_stream)
    assert stream.__cuda_stream__() == (0, int(stream))
    with pytest.raises(GpuSchedError, match="has ended"):
        stream.launch(look, None, grid=1)


async def test_a_launch_inside_loads_its_kernel_and_runs_on_the_calls_stream(sched, device):
    def run():
        gpusched.current_stream().launch(kernel("cold"), grid=1)
        return int(gpusched.current_stream())

    assert await sched.call(run) == device.issued[-1].stream
    assert device.launched("cold") == 1


async def test_a_launch_inside_is_guarded(sched, device):
    x, other = await sched.zeros(4, "uint32"), await sched.zeros(4, "uint32")

    async def refusal(declared, *args, grid=1):
        def run(_):
            gpusched.current_stream().launch(*args, grid=grid)

        return str(await error_of(sched.call(run, declared)))

    assert "takes 2 arguments" in await refusal(x, fill, x)
    assert "grid" in await refusal(x, fill, x, 1, grid=0)
    assert "no host array" in await refusal(x, fill, host(1), 1)
    assert "has not declared" in await refusal(x, fill, other, 1)
    assert "has not declared" in await refusal(x[:2], fill, x, 1)
    assert "only reads" in await refusal(read(x), fill, x, 1)
    assert device.launched("fill") == 0

    def both():
        gpusched.current_stream().launch(fill, x, 2, grid=4)
        gpusched.current_stream().launch(mix, x, other[1:], grid=3)

    await sched.call(both, touches=[x[:2], x[2:], gpusched.unordered(other)])
    assert await values(sched, other) == [0, 2, 2, 2]


@streamed
async def test_a_launch_inside_holds_its_arguments_until_the_call_ends(sched, device):
    class Owner: ...

    references = []

    def run():
        references.append(weakref.ref(owner := Owner()))
        memory = gpusched.pointer(device.allocate(4), 4, owner=owner)
        gpusched.current_stream().launch(fill, memory, 1, grid=1)

    device.hold()
    call = await sched.submit_call(run)
    await device.holding(1)
    assert not is_gone(references[0])
    device.release()
    await call
    assert is_gone(references[0])


# On the cpu backend


async def test_libraries_and_kernels_share_an_array_on_the_cpu(cpu):
    torch = pytest.importorskip("torch")
    twice = gpusched.Kernel("__global__ void twice(float* x) { x[threadIdx.x] *= 2; }", "twice")

    def run(x):
        np.from_dlpack(x)[:] += 1
        gpusched.current_stream().launch(twice, x, grid=1, block=4)
        return torch.from_dlpack(x).sum()

    x = await cpu.to_device(np.arange(4, dtype="float32"))
    await cpu.submit(twice, x, grid=1, block=4)
    assert await cpu.call(run, x) == 32


@pytest.mark.parametrize("length", [4, LARGE])
async def test_a_launch_inside_takes_a_cpu_tensor_where_there_is_no_gpu(cpu, length):
    torch = pytest.importorskip("torch")
    source = "__global__ void plus(const int* x, int* y) { y[threadIdx.x] += x[threadIdx.x]; }"
    plus = gpusched.Kernel(source, "plus").with_defaults(block=4)

    def run(x):
        y, z = torch.ones(length, dtype=torch.int32), torch.ones(4, dtype=torch.int32)
        gpusched.current_stream().launch(plus, x, y, grid=1)
        gpusched.current_stream().launch(plus, y * 10, z, grid=1)
        with pytest.raises(ArgumentError, match="no host array"):
            gpusched.current_stream().launch(plus, np.ones(4, "int32"), z, grid=1)
        return z.tolist()

    assert await cpu.call(run, await cpu.to_device(np.arange(4, dtype="int32"))) == [11, 21, 31, 41]


async def test_an_export_inside_costs_nothing_unless_it_outlives_the_function(cpu):
    x = await cpu.to_device(host(7))
    await cpu.call(lambda x: int(np.from_dlpack(x)[0]), x)
    x.release()
    assert cpu.statistics().device_bytes == 0

    x = await cpu.to_device(host(7))
    kept = await cpu.call(np.from_dlpack, x)
    x.release()
    await cpu.aclose()
    assert kept.tolist() == [7]


async def test_an_undeclared_array_is_not_exported_inside(cpu):
    x = await cpu.to_device(host(7))
    with pytest.raises(BufferError, match="touches"):
        await cpu.call(lambda: np.from_dlpack(x))
    assert await cpu.call(lambda: np.from_dlpack(x).tolist(), touches=[x]) == [7]

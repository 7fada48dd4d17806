"""What a replay could not repeat is refused, and where it can be seen, on any backend."""

import dataclasses
import functools
import pickle

import numpy as np
import pytest

import gpusched
from gpusched import ArgumentError, UnsupportedFeature
from graphed.support import WARM, counted, replayed, scale

pytestmark = pytest.mark.anyio


@gpusched.graphed
def plus(x, amount=1):
    """Adds."""
    return x + amount


def test_called_directly_it_only_calls():
    assert (plus(1), plus(1, amount=2), plus.__name__, plus.__doc__) == (2, 3, "plus", "Adds.")
    assert gpusched.graphed(plus) is plus


def test_it_is_pickled_as_a_function_is():
    assert pickle.loads(pickle.dumps(plus)) is plus
    assert pickle.loads(pickle.dumps(gpusched.graphed(functools.partial(max, 3))))(1) == 3


async def coroutine():
    pass


@pytest.mark.parametrize(("fn", "words"), [(coroutine, "an async function"), (3, "not int")])
def test_only_a_plain_function_can_be_graphed(fn, words):
    with pytest.raises(gpusched.ValidationError, match=words):
        gpusched.graphed(fn)


async def test_kernels_on_device_arrays(sched):
    @gpusched.graphed
    def halve(x, y):
        gpusched.current_stream().launch(scale, x, y, 0.5, 4, total_threads=4)
        return y

    for value in range(WARM + 2):
        x, y = await sched.to_device(np.full(4, value, "float32")), await sched.empty(4, "float32")
        assert await sched.call(halve, x, y) is y
        assert (await sched.to_host(y)).tolist() == [value / 2] * 4


async def test_with_no_gpu_it_calls_every_time_and_takes_cpu_tensors(cpu, torch):
    increment = counted(lambda x: x + 1)
    for _ in range(WARM + 2):
        assert (await cpu.call(increment, torch.ones(2))).tolist() == [2, 2]
    assert increment.runs == WARM + 2


def nested_in_itself():
    items = []
    items.append(items)
    return items


@pytest.mark.parametrize(
    ("argument", "words"),
    [
        (np.ones(3), "host array"),
        ({"x": [gpusched.read(np.ones(3))]}, "host array"),
        (bytearray(3), "host array"),
        ({1, 2}, "a set, which cannot be hashed"),
        (nested_in_itself(), "contains itself|too deep"),
    ],
)
async def test_a_bad_argument_is_refused_before_anything_runs(sched, argument, words):
    identity = counted(lambda x: None)
    with pytest.raises(ArgumentError, match=words):
        await sched.call(identity, argument)
    with pytest.raises(ArgumentError, match=words):
        await sched.call(functools.partial(identity, x=argument))
    assert identity.runs == 0


@dataclasses.dataclass(frozen=True)
class Box:
    content: object


async def test_a_result_that_could_hide_an_array_is_refused_at_the_first_call(sched):
    with pytest.raises(UnsupportedFeature, match="returned a Box, which a replay cannot rebuild"):
        await sched.call(gpusched.graphed(Box), await sched.zeros(1, "int32"))


async def test_a_result_that_needs_gradients_is_refused(sched, torch):
    device = "cpu" if sched.backend_name == "cpu" else "cuda"
    model, x = gpusched.graphed(torch.nn.Linear(2, 2, device=device)), torch.ones(2, device=device)
    with pytest.raises(UnsupportedFeature, match="requires gradients"):
        await sched.call(model, x)
    with torch.no_grad():
        assert torch.equal(await sched.call(model, x), model(x))


async def test_the_functions_own_error_comes_as_it_is(sched):
    fails = gpusched.graphed(lambda: {}["key"])
    for _ in range(WARM + 2):
        with pytest.raises(KeyError):
            await sched.call(fails)


@pytest.mark.gpu
async def test_cpu_tensors_are_host_arrays_on_a_gpu(gpu, torch):
    with pytest.raises(ArgumentError, match="host array"):
        await gpu.call(plus, torch.ones(1))
    with pytest.raises(UnsupportedFeature, match="returned a host array"):
        await gpu.call(gpusched.graphed(torch.Tensor.cpu), torch.ones(1, device="cuda"))


def unjoined(torch, cupy, x):
    other = torch.cuda.Stream()
    other.wait_stream(torch.cuda.current_stream())
    with other:
        x + 1


UNCAPTURABLE = {
    "item": (lambda torch, cupy, x: x * torch.rand_like(x).sum().item(), "capturing"),
    "nonzero": (lambda torch, cupy, x: x.nonzero(), "capturing"),
    "upload": (
        lambda torch, cupy, x: torch.ones(2).to("cuda", non_blocking=True),
        "host array|pinned",
    ),
    "unjoined": (unjoined, "unjoined"),
    "reshaping": (lambda torch, cupy, x: x.unsqueeze_(0).sum(), "changes the shape"),
    "writing": (lambda torch, cupy, x: x.zero_().sum(), "counts as only read"),
    "cublas": (lambda torch, cupy, x: cupy.asarray(x) @ cupy.asarray(x), "cuBLAS"),
    "curand": (lambda torch, cupy, x: cupy.random.rand(4), "cuRAND"),
    "seeded": (lambda torch, cupy, x: cupy.random.beta(1, 2, 4), "cupy.random"),
}


@pytest.mark.gpu
@pytest.mark.parametrize("name", UNCAPTURABLE)
async def test_a_failed_capture_says_why_harms_nothing_and_is_remembered(gpu, torch, cupy, name):
    body, words = UNCAPTURABLE[name]
    fn = counted(functools.partial(body, torch, cupy))

    async def call():
        await gpu.call(fn, gpusched.read(torch.ones(2, 2, device="cuda")))

    for _ in range(WARM - 1):
        await call()
    with pytest.raises(UnsupportedFeature, match=f"cannot be captured.*({words})"):
        await call()
    runs = fn.runs
    with pytest.raises(UnsupportedFeature, match="cannot be captured"):
        await call()
    assert fn.runs == runs

    assert torch.rand(1, device="cuda").item() != torch.rand(1, device="cuda").item()
    y, (x,) = await replayed(gpu, counted(torch.neg), lambda: [torch.rand(3, device="cuda")])
    assert torch.equal(y, -x)

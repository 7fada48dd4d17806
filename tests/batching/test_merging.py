"""Which requests go together, and what each gets back."""

import contextvars
from collections import OrderedDict, namedtuple

import anyio
import numpy as np
import pytest

import gpusched
from batching.support import firsts, item, outcomes_of, together, while_busy
from run.support import add, mix, values

pytestmark = pytest.mark.anyio


async def test_a_lone_request_goes_at_once(sched, model):
    row = await sched.batched(model, max_size=8)(item(3))
    assert row.tolist() == [6, 6]
    assert model.batches == [[3]]


async def test_a_batch_is_whatever_arrived_while_the_device_was_busy(sched, model, start):
    infer = sched.batched(model, max_size=8)
    rows = await while_busy(model, start, infer, *[infer(item(n)) for n in range(1, 6)])
    assert firsts(rows) == [2, 4, 6, 8, 10]
    assert model.batches == [[1, 2, 3, 4, 5]]


async def test_a_full_batch_is_sent_while_the_last_one_runs(sched, model, start):
    infer = sched.batched(model, max_size=3)
    await model.busy(start, infer)
    calls = [await start(infer(item(n))) for n in range(1, 9)]
    await anyio.wait_all_tasks_blocked()
    assert sched.statistics().queued == 5 + 1
    model.release()
    assert firsts(await outcomes_of(calls)) == list(range(2, 18, 2))
    assert model.batches == [[1, 2, 3], [4, 5, 6], [7, 8]]


async def test_requests_merge_with_their_like_whether_adjacent_or_not(sched, model, start):
    infer = sched.batched(model, max_size=8)
    kinds = [
        lambda n: infer(item(n)),
        lambda n: infer(item(n, 3)),
        lambda n: infer(item(n).astype("int32")),
        lambda n: infer(item(n).reshape(2, 1)),
    ]
    rows = await while_busy(model, start, infer, *[kinds[n % 4](n + 1) for n in range(8)])
    assert [row.flat[0] for row in rows] == list(range(2, 18, 2))
    assert [(row.shape, row.dtype) for row in rows[1:3]] == [((3,), "uint32"), ((2,), "int32")]
    assert sorted(model.batches) == [[1, 5], [2, 6], [3, 7], [4, 8]]


async def test_priorities_are_not_merged(sched, model):
    infer = sched.batched(model, max_size=2, max_wait=1000)
    await together(*[infer(item(n), priority=n % 2) for n in (1, 2, 3, 4)])
    assert sorted(model.batches) == [[1, 3], [2, 4]]


async def test_max_wait_holds_a_batch_until_it_is_full(sched, model, start):
    infer = sched.batched(model, max_size=3, max_wait=1000)
    calls = [await start(infer(item(n))) for n in (1, 2)]
    await sched.call(int)
    assert not model.batches
    await infer(item(3))
    await outcomes_of(calls)
    assert model.batches == [[1, 2, 3]]


async def test_max_wait_ends(sched, model):
    infer = sched.batched(model, max_size=3, max_wait=0.02)
    for _ in range(2):
        before = anyio.current_time()
        await infer(item(1))
        assert anyio.current_time() - before >= 0.015


async def test_a_graphed_function_gets_few_sizes_padded_with_a_live_row(sched, model, start):
    torch = pytest.importorskip("torch")
    infer = sched.batched(gpusched.graphed(model), max_size=6)
    for count in 3, 5:
        requests = [infer(torch.tensor([n, n])) for n in range(1, count + 1)]
        assert firsts(await together(*requests)) == list(range(2, 2 * count + 1, 2))
    assert {len(batch) for batch in model.batches} <= {1, 2, 4, 6}

    model.batches.clear()
    await while_busy(model, start, infer, *[infer(item(n)) for n in (1, 2, 3)])
    await while_busy(model, start, infer, *[infer(item(n)) for n in (1, 2, 3, 4, 5)])
    assert model.batches == [[1, 2, 3, 3], [1, 2, 3, 4, 5, 5]]


async def test_each_argument_is_stacked(sched):
    def weigh(x, weight):
        return np.from_dlpack(x) * np.from_dlpack(weight)[:, None]

    infer = sched.batched(weigh, max_size=4)
    rows = await together(*[infer(item(n), np.array(n + 0.5)) for n in (1, 2, 3)])
    assert [row[0] for row in rows] == [1.5, 5, 10.5]


async def test_results_keep_their_containers(sched):
    pair = namedtuple("pair", "total rest")

    class Output(OrderedDict):
        pass

    def split(stack):
        x = np.from_dlpack(stack)
        return Output(first=x[:, 0], more=pair(x.sum(1), (x[:, 1:],)))

    infer = sched.batched(split, max_size=4, to_host=True)
    _, row = await together(infer(item(1)), infer(np.array([3, 4], "uint32")))
    assert (row["first"], row["more"].total, row["more"].rest[0].tolist()) == (3, 7, [4])
    assert row["first"].shape == ()


@pytest.mark.parametrize("to_host", [False, True])
async def test_host_rows_are_copies(sched, model, start, to_host):
    infer = sched.batched(model, max_size=4, to_host=to_host)
    rows = await while_busy(model, start, infer, infer(item(1)), infer(item(2)))
    assert all(row.flags.owndata and row.flags.writeable for row in rows)


@pytest.mark.parametrize("to_host", [False, True])
async def test_a_function_may_return_a_buffer_that_it_reuses(cpu, to_host):
    buffer = np.zeros((2, 2), "uint32")

    def echo(stack):
        buffer[: len(stack)] = np.from_dlpack(stack)
        return buffer[: len(stack)]

    infer = cpu.batched(echo, max_size=2, to_host=to_host)
    assert firsts(await together(*[infer(item(n)) for n in range(40)])) == list(range(40))


@pytest.mark.parametrize(
    "array",
    [
        np.arange(12.0).reshape(3, 4).T,
        np.arange(6, dtype="int8")[::-2],
        np.broadcast_to(np.float16(2), (2, 2)),
        np.empty((0, 3), "float32"),
        np.array(True),
        np.array([(1, 2.5)], [("a", "i1"), ("b", "f8")]),
        np.arange(5 << 18, dtype="uint64"),
    ],
    ids=["transposed", "reversed", "broadcast", "empty", "0-D", "records", "large"],
)
async def test_any_host_array_comes_back_as_it_went(sched, array):
    echo = sched.batched(lambda stack: stack, max_size=2, to_host=True)
    for row in await together(echo(array), echo(array.copy())):
        assert (row.shape, row.dtype) == (array.shape, array.dtype)
        assert np.array_equal(row, array)


async def test_host_items_go_up_in_one_copy_and_their_rows_come_down_in_one(sched, device):
    echo = sched.batched(lambda stack: stack, max_size=4, max_wait=1000, to_host=True)
    assert firsts(await together(*[echo(item(n)) for n in range(4)])) == [0, 1, 2, 3]
    assert device.launched("copy") == 2


async def test_a_strided_result_comes_down(sched):
    tail = sched.batched(lambda stack: stack[:, ::-2], max_size=2, max_wait=1000, to_host=True)
    rows = await together(tail(np.arange(4)), tail(np.arange(4, 8)))
    assert [row.tolist() for row in rows] == [[3, 1], [7, 5]]


def add_one(stack):
    gpusched.current_stream().launch(add, stack, 1, grid=stack.size)
    return stack


async def test_the_function_may_overwrite_its_stack_and_no_item_changes(sched):
    on_host, on_device, pinned = (
        item(1),
        await sched.to_device(item(2)),
        await sched.pinned(2, "u4"),
    )
    infer = sched.batched(add_one, max_size=3, max_wait=1000, to_host=True)
    assert firsts(await together(infer(on_host), infer(on_device), infer(pinned))) == [2, 3, 1]
    assert (on_host[0], await values(sched, on_device), pinned[0]) == (1, [2, 2], 0)


async def test_releasing_a_device_row_ends_only_that_row(sched):
    infer = sched.batched(add_one, max_size=2, max_wait=1000)
    first, second = await together(infer(item(1)), infer(item(2)))
    first.release()
    with pytest.raises(gpusched.ArgumentError, match="released"):
        await sched.to_host(first)
    await sched.to_device(item(9, 4))  # which would take the memory, were it free
    assert await values(sched, second) == [3, 3]
    second.release()
    assert sched.statistics().device_bytes == 0


async def test_a_finished_batch_holds_no_results_while_its_touches_live(sched):
    weights = await sched.zeros(1, "uint32")
    infer = sched.batched(add_one, max_size=2, max_wait=1000, touches=[weights])
    for row in await together(infer(item(1)), infer(item(2))):
        row.release()
    assert sched.statistics().device_bytes == weights.nbytes


async def test_closing_ends_device_rows_unless_they_are_exported(open_scheduler):
    sched = await open_scheduler()
    infer = sched.batched(add_one, max_size=2, max_wait=1000)
    first, second = await together(infer(item(1)), infer(item(2)))
    exported = np.from_dlpack(second)
    await sched.aclose()
    assert "released" in repr(first)
    assert exported.tolist() == [3, 3]


async def test_touches_are_read_in_order_with_launches(sched, device, start):
    weights = await sched.zeros(2, "uint32")

    def append_weights(stack):
        gpusched.current_stream().launch(mix, weights, stack, grid=2)
        return stack

    infer = sched.batched(append_weights, max_size=1, to_host=True, touches=[weights])
    device.hold()
    await sched.submit(add, weights, 7, grid=2)
    call = await start(infer(item(1)))
    await device.run_newest_first(sched)
    device.release()
    assert firsts(await outcomes_of([call])) == [17]

    weights.release()
    with pytest.raises(gpusched.ArgumentError, match="released"):
        await infer(item(1))


async def test_an_item_with_only_dlpack_is_copied_first(sched, model):
    class OnlyDlpack:
        def __init__(self, array):
            self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__

    assert firsts([await sched.batched(model, max_size=2)(OnlyDlpack(item(4)))]) == [8]


async def test_the_function_sees_the_context_of_batched(sched):
    user, seen = contextvars.ContextVar("user"), []

    def note(stack):
        seen.append(user.get())
        user.set("the last batch")
        return stack

    user.set("the service")
    infer = sched.batched(note, max_size=2)
    user.set("a request")
    for _ in range(2):
        await infer(item(1))
    assert seen == ["the service"] * 2


async def test_tensors_stack_into_a_tensor_and_merge_only_in_equal_modes(sched, torch):
    weight = torch.ones(2, 2, requires_grad=True)
    sizes = []

    def product(x):
        sizes.append(len(x))
        return x @ weight

    infer = sched.batched(product, max_size=2, max_wait=1000)

    async def under(mode, value):
        request = infer(torch.full((2,), float(value)))
        with mode():  # modes belong to the thread, so they must not span a suspension
            first_wait = request.send(None)

        class Rest:
            def __await__(self):
                request.send((yield first_wait))

        try:
            await Rest()
        except RuntimeError as error:
            return error.__cause__.value

    modes = torch.enable_grad, torch.no_grad, torch.inference_mode, lambda: torch.autocast("cpu")
    rows = await together(*[under(modes[n % 4], n) for n in range(8)])
    assert sizes == [2] * 4
    assert firsts(rows) == list(range(0, 16, 2))
    assert [row.dtype for row in rows[:4]] == [torch.float32] * 3 + [torch.bfloat16]
    assert [row.requires_grad for row in rows[:3]] == [True, False, False]


async def test_tensors_come_to_the_host_as_numpy(sched, torch):
    weight = torch.ones(2, requires_grad=True)
    infer = sched.batched(lambda x: (x * weight).T.contiguous().T, max_size=2, to_host=True)
    rows = await together(infer(torch.arange(4.0)[::2]), infer(torch.ones(2, requires_grad=True)))
    assert [(type(row), row.tolist()) for row in rows] == [
        (np.ndarray, [0, 2]),
        (np.ndarray, [1, 1]),
    ]


async def test_the_cpu_backend_runs_a_kernel_on_the_stack(cpu):
    square = gpusched.Kernel(
        "__global__ void square(float* x) { x[blockIdx.x] *= x[blockIdx.x]; }", "square"
    )

    @gpusched.graphed
    def squares(x):
        gpusched.current_stream().launch(square, x, grid=x.size, block=1)
        return x

    infer = cpu.batched(squares, max_size=4, to_host=True)
    rows = await together(*[infer(np.full(3, n, "float32")) for n in range(7)])
    assert [row.tolist() for row in rows] == [[n * n] * 3 for n in range(7)]

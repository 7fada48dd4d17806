"""A bad request fails alone, with an error that names the cause."""

import gc
import weakref

import numpy as np
import pytest

import gpusched
from batching.support import POISON, firsts, item, outcomes_of, together, while_busy
from gpusched import ArgumentError, DeviceFault, GpuSchedError, ValidationError
from run.support import crash, is_gone

pytestmark = pytest.mark.anyio


@pytest.mark.parametrize(
    ("items", "words"),
    [
        ((), "at least one array"),
        (([1, 2],), "item 1 must be an array, not list"),
        ((item(1), None), "item 2 must be an array, not NoneType"),
        ((3.5,), "not float"),
        ((np.array([object()]),), "Python objects"),
        ((np.array(["text"]),), "not an element type"),
        ((np.ma.masked_array([1], [True]),), "mask"),
    ],
)
async def test_an_item_that_is_no_array_is_refused(sched, model, items, words):
    infer = sched.batched(model, max_size=4)
    good, bad = await together(infer(item(1)), infer(*items, tenant="passing"))
    assert good.tolist() == [2, 2]
    assert isinstance(bad, ArgumentError)
    assert words in str(bad)
    assert "passing" not in sched.statistics().tenants


async def test_a_released_item_is_refused_but_one_released_later_is_read(sched, model, start):
    infer, x = sched.batched(model, max_size=4), await sched.to_device(item(1))
    await infer(x)
    await model.busy(start, infer)
    call = await start(infer(x))
    x.release()
    with pytest.raises(ArgumentError, match="released"):
        await infer(x)
    await sched.to_device(item(9))
    model.release()
    assert firsts(await outcomes_of([call])) == [2]
    assert sched.statistics().device_bytes == 0


@pytest.mark.parametrize(
    "options",
    [{"priority": "high"}, {"tenant": []}, {"finish_within": -1}, {"queue_timeout": np.nan}],
)
async def test_a_bad_option_is_refused(sched, model, options):
    with pytest.raises(ValidationError, match=next(iter(options))):
        await sched.batched(model, max_size=4)(item(1), **options)


@pytest.mark.parametrize(
    "settings",
    [
        {"max_size": 0},
        {"max_size": 2.5},
        {"max_size": 1 << 40},
        {"max_wait": -1},
        {"max_wait": np.nan},
        {"max_wait": "1"},
        {"touches": [3]},
        {"touches": item(1)},
    ],
)
async def test_a_bad_setting_is_refused(sched, model, settings):
    with pytest.raises(ValidationError, match=next(iter(settings))):
        sched.batched(model, **{"max_size": 4, **settings})


async def test_only_a_plain_function_can_be_batched(sched):
    async def asynchronous(x):
        return x

    for function in asynchronous, 3, crash:
        with pytest.raises(ValidationError, match="function"):
            sched.batched(function, max_size=4)


@pytest.mark.parametrize("bad", [{0}, {6}, {2, 3}, set(range(7))])
async def test_a_request_that_makes_the_function_raise_fails_alone(sched, model, start, bad):
    infer = sched.batched(model, max_size=8)
    requests = [infer(item(POISON if n in bad else n + 1)) for n in range(7)]
    for n, outcome in enumerate(await while_busy(model, start, infer, *requests)):
        if n in bad:
            assert repr(outcome) == "Poisoned('poison among 1')"
        else:
            assert outcome.tolist() == [2 * n + 2] * 2
    assert (await infer(item(1))).tolist() == [2, 2]


async def test_one_bad_request_costs_few_runs(sched, model, start):
    infer = sched.batched(model, max_size=64)
    requests = [infer(item(POISON if n == 40 else n)) for n in range(1, 65)]
    await while_busy(model, start, infer, *requests)
    assert len(model.batches) == 1 + 2 * 6


async def test_the_others_are_stacked_afresh(sched):
    def spoil_and_check(stack):
        x = np.from_dlpack(stack)
        x += 1
        assert not (x > POISON).any()
        return x

    infer = sched.batched(spoil_and_check, max_size=2, max_wait=1000)
    good, bad = await together(infer(item(1)), infer(item(POISON)))
    assert (good.tolist(), type(bad)) == ([2, 2], AssertionError)


async def test_a_wrong_number_of_items_fails_alone(sched, model):
    infer = sched.batched(model, max_size=4)
    good, bad = await together(infer(item(1)), infer(item(1), item(2)))
    assert (good.tolist(), type(bad)) == ([2, 2], TypeError)


@pytest.mark.parametrize(
    ("result", "words"),
    [
        (lambda x: x[1:], "an array with 0 rows"),
        (lambda x: np.concatenate([x, x]), "an array with 2 rows"),
        (lambda x: (x, np.array(1)), "no rows"),
        (lambda x: None, "returned None"),
        (lambda x: {"x": x, "loss": 0.5}, "a float"),
        (list, "a list"),
        (lambda x: {"rows": list(x)}, "a list"),
        (lambda x: (), "an empty tuple"),
    ],
)
async def test_a_result_without_one_row_each_is_an_error(sched, result, words):
    def moody(stack):
        x = np.from_dlpack(stack)
        return result(x) if (x == POISON).any() else x

    infer = sched.batched(moody, max_size=2, max_wait=1000)
    good, bad = await together(infer(item(1)), infer(item(POISON)))
    assert good.tolist() == [1, 1]
    assert isinstance(bad, GpuSchedError)
    assert "moody is batched, and was given 1 row" in str(bad)
    assert words in str(bad)


async def test_a_fault_is_never_retried_and_reaches_every_request(sched, start):
    runs = []

    def faulty(stack):
        runs.append(len(stack))
        gpusched.current_stream().launch(crash, grid=1)
        return stack

    infer = sched.batched(faulty, max_size=2, max_wait=1000)
    for_company = await start(infer(item(1, 5)))
    errors = await together(infer(item(1)), infer(item(2))) + await outcomes_of([for_company])
    assert [type(error) for error in errors] == [DeviceFault] * 3
    assert runs == [2]
    with pytest.raises(DeviceFault):
        await infer(item(1))


async def test_a_batch_too_large_for_memory_runs_in_parts(open_scheduler, model):
    sched = await open_scheduler(memory_limit=10_000)
    infer = sched.batched(model, max_size=4, max_wait=1000)
    assert firsts(await together(*[infer(item(n, 1000)) for n in (1, 2, 3, 4)])) == [2, 4, 6, 8]
    with pytest.raises(gpusched.OutOfMemory):
        await sched.batched(model, max_size=1)(item(1, 5000))


async def test_nothing_keeps_an_item_or_a_row_once_its_request_has_ended(sched, model):
    infer = sched.batched(model, max_size=4)
    gc.disable()
    try:
        x = item(1)
        references = weakref.ref(x), weakref.ref(await infer(x, finish_within=1000))
        del x
        assert [reference() for reference in references] == [None, None]
    finally:
        gc.enable()

    x = item(1)
    reference = weakref.ref(x)
    (error,) = await together(infer(x, None))
    del x
    assert isinstance(error, ArgumentError)
    assert is_gone(reference)


async def test_ever_new_shapes_priorities_and_tenants_leave_memory_flat(cpu):
    infer = cpu.batched(lambda stack: stack, max_size=4, to_host=True)

    async def objects_after(first):
        for base in range(first, first + 600, 50):
            lengths = range(base, base + 50)
            await together(*[infer(item(1, n), priority=-n, tenant=n) for n in lengths])
        gc.collect()
        return sum("_run.batching" in repr(type(o)) for o in gc.get_objects())

    await objects_after(1)
    assert await objects_after(601) < 600
    now = cpu.statistics()
    assert (now.device_bytes, now.pinned_bytes, list(now.tenants)) == (0, 0, [])
    assert now.spare_pinned_bytes < 1 << 20


async def test_an_internal_error_breaks_the_scheduler_for_every_request(sched, model, monkeypatch):
    def fail(*_):
        raise RuntimeError("a bug")

    monkeypatch.setattr("gpusched._run.batching.calling.ThreadRun.__init__", fail)
    infer = sched.batched(model, max_size=2)
    errors = await together(*[infer(item(n)) for n in range(5)])
    assert [type(error) for error in errors] == [DeviceFault] * 5
    with pytest.raises(DeviceFault, match="internal error"):
        sched.check_health()


async def test_a_graphed_module_is_named_for_its_class(sched, torch):
    infer = sched.batched(gpusched.graphed(torch.nn.Linear(4, 2)), max_size=2)
    with pytest.raises(gpusched.UnsupportedFeature, match=r"^Linear is graphed.*gradients"):
        await infer(torch.ones(4))

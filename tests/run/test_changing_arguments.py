"""What a caller changes after the call, or between a batch's runs."""

import copy
import pickle

import numpy as np
import pytest

import gpusched
from gpusched import ArgumentError, Batch, ValidationError
from gpusched.validation import LaunchConfig, validate_launch
from run.support import add, error_of, host, mark

pytestmark = pytest.mark.anyio


async def test_a_batch_follows_a_tensor_that_has_been_given_new_memory(sched):
    torch = pytest.importorskip("torch")
    tensor = torch.zeros(1, dtype=torch.uint32)
    batch = Batch().launch(add, tensor, 1, grid=1)
    await sched.launch(batch)
    tensor.data = torch.full((1,), 10, dtype=torch.uint32)
    await sched.launch(batch)
    assert tensor.tolist() == [11]


async def test_a_batch_fixes_an_array_that_it_passes_by_value_when_the_step_is_added(sched, device):
    label = np.array(1, "int32")
    batch = Batch().launch(mark, label, grid=1)
    for value in 2, 3:
        label[...] = value
        await sched.launch(batch)
    assert device.marks == [1, 1]


async def test_a_batchs_sizes_are_fixed_when_the_step_is_added(sched, device):
    grid = [1]
    batch = Batch().launch(mark, 0, grid=grid)
    grid[0] = 10
    await sched.launch(batch)
    assert device.issued[-1].spec.grid == (1, 1, 1)


async def test_release_frees_an_array_that_a_batch_has_used(sched):
    array = await sched.zeros(1, "uint32")
    batch = Batch().launch(add, array, 1, grid=1)
    await sched.launch(batch)
    array.release()
    assert sched.statistics().device_bytes == 0
    assert "released" in str(await error_of(sched.launch(batch)))


async def test_reshaping_a_host_array_in_flight_loses_nothing(sched, device):
    x = host(1, 2, 3, 4)
    device.hold()
    launch = await sched.submit(add, x, 1, grid=4)
    x.resize((2, 2), refcheck=False)
    device.release()
    await launch
    assert x.tolist() == [[2, 3], [4, 5]]


@pytest.mark.parametrize("clone", [copy.copy, lambda batch: pickle.loads(pickle.dumps(batch))])
async def test_a_copy_of_a_batch_that_has_run_is_its_own(sched, device, clone):
    batch = Batch().launch(mark, 1, grid=1)
    await sched.launch(batch)
    await sched.launch(clone(batch).launch(mark, 2, grid=1))
    assert (device.marks, len(batch)) == ([1, 1, 2], 1)


async def test_a_device_array_is_not_copied_behind_its_schedulers_back(sched):
    with pytest.raises(TypeError, match="to_host"):
        copy.copy(await sched.zeros(1, "uint32"))


async def test_after_may_start_as_none(sched, device):
    previous = None
    for label in range(3):
        previous = await sched.submit(mark, label, grid=1, after=previous)
    await previous
    assert device.marks == [0, 1, 2]


async def test_common_slips_are_named(sched):
    forgotten = sched.zeros(1, "uint32")
    with pytest.raises(ArgumentError, match="`await` is missing"):
        await sched.launch(add, forgotten, 1, grid=1)
    forgotten.close()
    with pytest.raises(TypeError, match="no option 'dtype'"):
        await sched.to_device(host(1), dtype="f8")
    with pytest.raises(ArgumentError, match="numeric or record"):
        await sched.zeros(3, "U3")
    with pytest.raises(ValidationError, match=r"sched\.load"):
        validate_launch(LaunchConfig(1, 1), add, sched.device_info)
    with pytest.raises(ValidationError, match=r"sched\.device_info"):
        gpusched.ptx_header(90)
    with pytest.raises(ValidationError, match="NUM_REGS"):
        gpusched.KernelInfo.from_attributes({"NUM_REGS": "8"})
    for defaults in {"block": "a"}, {"shared_bytes": 0.5}, {"attrs": 3}:
        with pytest.raises(ValidationError, match=next(iter(defaults))):
            add.with_defaults(**defaults)

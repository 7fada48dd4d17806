"""Giving memory and ordering to other libraries."""

import gc

import numpy as np
import pytest

import gpusched
from gpu.support import MS, make_backend, mix

pytestmark = [pytest.mark.gpu, pytest.mark.anyio]


async def test_a_device_array_goes_to_cupy_and_pytorch_with_no_copy(sched):
    import cupy
    import torch

    array = await sched.to_device(np.arange(12, dtype="float32").reshape(3, 4))
    address = sched.pointer_info(array).device_address
    tensor = torch.from_dlpack(array)
    assert tensor.data_ptr() == cupy.asarray(array).data.ptr == address
    assert cupy.from_dlpack(array[:, 1]).tolist() == [1, 5, 9]
    tensor += 1
    np.testing.assert_array_equal((await sched.to_host(array)).ravel(), np.arange(1, 13))


async def test_bfloat16_is_exported_as_itself(sched):
    import torch

    tensor = torch.tensor([1.5, -2], dtype=torch.bfloat16)
    assert torch.equal(torch.from_dlpack(await sched.to_device(tensor)).cpu(), tensor)


async def test_exported_memory_outlives_the_scheduler():
    import torch

    async with gpusched.Scheduler(make_backend()) as sched:
        tensor = torch.from_dlpack(await sched.to_device(np.full(1024, 7, "int32")))
    del sched
    gc.collect()
    async with gpusched.Scheduler(make_backend()) as other:
        squatters = [await other.zeros(1024, "int32") for _ in range(20)]
        assert tensor.sum().item() == 7 * 1024
        assert len(squatters) == 20


@pytest.mark.parametrize("hands_off", [True, False], ids=["handed-off", "control"])
async def test_a_framework_stream_waits_for_a_launch_only_if_handed_it(sched, hands_off):
    import torch

    await sched.load(mix)
    stream = torch.cuda.Stream()
    with torch.cuda.stream(stream):
        source = torch.ones(64, dtype=torch.int32, device="cuda")
        target = torch.zeros_like(source)
        seen = target + source  # loads PyTorch's kernel, which would wait for ours
        views = source.view(torch.uint32), target.view(torch.uint32)
        launch = await sched.submit(mix, *views, 4, 64, 300 * MS, grid=1, block=64)
        if hands_off:
            await launch.hand_off(stream)
        assert launch.state == "running"
        torch.add(target, source, out=seen)
        assert seen.tolist() == [6 if hands_off else 1] * 64

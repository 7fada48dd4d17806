"""What other libraries get from a DeviceArray, and what we get from their pinned memory."""

import numpy as np
import pytest

from gpu.support import MS, add, mix

pytestmark = [pytest.mark.gpu, pytest.mark.anyio]

torch = pytest.importorskip("torch")

ONE = {"grid": 1, "block": 1}
CYCLES = 300_000_000


async def test_an_array_that_was_handed_off_is_exported_while_its_kernel_runs(sched):
    x, side = await sched.zeros(1, "uint32"), torch.cuda.Stream()
    launch = await sched.submit(mix, x, x, 7, 1, 300 * MS, **ONE)
    await launch.hand_off(side)
    with pytest.raises(BufferError):
        torch.from_dlpack(x)
    with torch.cuda.stream(side):
        assert torch.from_dlpack(x).view(torch.int32).item() == 7
    await launch


async def test_a_second_consumer_sees_what_the_first_is_still_writing(sched):
    x, side = await sched.zeros(1, "float32"), torch.cuda.Stream()
    first = torch.from_dlpack(x).fill_(0)
    torch.cuda._sleep(1)
    torch.cuda.synchronize()
    torch.cuda._sleep(CYCLES)
    first.fill_(7)
    with torch.cuda.stream(side):
        assert torch.from_dlpack(x).item() == 7


@pytest.mark.parametrize("name", ["bool", "complex64", "bfloat16", "float8_e4m3fn", "float8_e5m2"])
async def test_a_type_survives_the_round_trip_through_dlpack(sched, name):
    tensor = torch.tensor([0.0, 1.0], device="cuda").to(getattr(torch, name))
    back = torch.from_dlpack(await sched.to_device(tensor))
    assert (back.dtype, back.tolist()) == (tensor.dtype, tensor.tolist())


@pytest.mark.parametrize(
    ("is_named", "expected"), [(True, 6), (False, 0)], ids=["named", "control"]
)
async def test_a_pinned_tensor_is_read_after_the_stream_that_fills_it(sched, is_named, expected):
    source, pinned = torch.full((1,), 3.0, device="cuda"), torch.zeros(1).pin_memory()
    out, side = np.zeros(1, "float32"), torch.cuda.Stream()
    await sched.launch(add, pinned, pinned, out, 1, **ONE)
    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        torch.cuda._sleep(CYCLES)
        pinned.copy_(source, non_blocking=True)
    await sched.launch(add, pinned, pinned, out, 1, stream=side if is_named else None, **ONE)
    assert out[0] == expected
    side.synchronize()

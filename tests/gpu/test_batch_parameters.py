"""A batch's graph is patched for each run, while earlier runs of it are still on the device."""

import numpy as np
import pytest

from gpu.support import MS, mix, spin
from gpusched import Batch, Module

pytestmark = [pytest.mark.gpu, pytest.mark.anyio]

STEPS, LENGTH = 12, 4096


@pytest.mark.parametrize("sizes", [[LENGTH], [32, 640, LENGTH], range(1, LENGTH, 29)])
async def test_runs_in_flight_each_have_their_own_numbers_and_sizes(sched, sizes):
    ones = await sched.to_device(np.ones(LENGTH, "uint32"))
    target, expected = await sched.zeros(LENGTH, "uint32"), np.zeros(LENGTH, "uint32")
    batch = Batch()
    salt, threads = batch.parameter("salt"), batch.parameter("threads")
    for _ in range(STEPS):  # no bound stops a thread, so the grid alone decides what is written
        batch.launch(mix, ones, target, salt, LENGTH, 0, total_threads=threads, block=32)

    await sched.submit(spin, 20 * MS, grid=1, touches=[target])
    for salt in range(150):
        threads = sizes[salt % len(sizes)]
        await sched.submit(batch, salt, threads)
        for _ in range(STEPS):
            written = expected[: -(-threads // 32) * 32]
            written[:] = written * 31 + 1 + salt
    assert (await sched.to_host(target) == expected).all()


async def test_requests_that_share_a_batch_get_their_own_answers(sched):
    batch = Batch()
    request, scratch, answer = map(batch.parameter, ["request", "scratch", "answer"])
    for _ in range(STEPS):
        batch.launch(mix, request, scratch, 1, 32, 0, grid=1, block=32)
    batch.copy(answer, scratch)

    answers, scratches = np.zeros((100, 32), "uint32"), await sched.zeros((100, 32), "uint32")
    for number, answer in enumerate(answers):
        await sched.submit(batch, np.full(32, number, "uint32"), scratches[number], answer)
    await sched.drain()

    expected = np.zeros((100, 1), "uint32")
    for _ in range(STEPS):
        expected = expected * 31 + np.arange(1, 101, dtype="uint32")[:, None]
    assert (answers == expected).all()


async def test_a_patched_graph_has_each_runs_block_and_shared_memory(sched):
    report = Module(r"""__global__ void report(unsigned* seen) {
        asm("mov.u32 %0, %%dynamic_smem_size;" : "=r"(seen[0]));
        seen[1] = blockDim.x;
    }""").kernel("report")
    seen, batch = await sched.zeros(2, "uint32"), Batch()
    shared_bytes, block = batch.parameter("shared_bytes"), batch.parameter("block")
    for _ in range(STEPS):
        batch.launch(report, seen, grid=1, block=block, shared_bytes=shared_bytes)
    for sizes in ([4096 * (n * 7 % 20), 32 * n] for n in range(1, 30)):
        await sched.launch(batch, *sizes)
        assert (await sched.to_host(seen)).tolist() == sizes


async def test_tensors_as_values_follow_the_stream_that_is_current(sched):
    torch = pytest.importorskip("torch")
    batch = Batch()
    source, target = batch.parameter("source"), batch.parameter("target")
    batch.launch(mix, source, target, 0, 32, 0, grid=1, block=32)
    for number in range(1, 4):
        with torch.cuda.stream(torch.cuda.Stream()):
            source, target = torch.zeros(2, 32, dtype=torch.int32, device="cuda")
            torch.cuda._sleep(20 * MS)
            source.fill_(number)
            await sched.launch(batch, source.view(torch.uint32), target.view(torch.uint32))
            assert target.tolist() == [number] * 32

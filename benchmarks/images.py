"""Images from the host, through a kernel, ResNet-18, Triton and another kernel, and back."""

import asyncio
import statistics
from time import perf_counter

import cupy
import numpy as np
import torch
import torchvision
import triton
import triton.language as tl
from transformer import polled
from workload import percentile, record_medians

import gpusched

TASKS, MAX_SIZE, ROUNDS = 64, 32, 3
SIDE, CLASSES, TOP = 224, 1000, 5
PIXELS, BLOCK = SIDE * SIDE, 256
RATE, LONE, LAG = "images/s", "a lone image, µs", "loop lag with images: p99, ms"

SOURCE = r"""
#include <cuda_fp16.h>

extern "C" __global__ void to_planes(const unsigned char* rgb, __half* planes, int pixels) {
    size_t image = (size_t)blockIdx.y * 3 * pixels;
    int pixel = blockIdx.x * blockDim.x + threadIdx.x;
    for (int channel = 0; channel < 3 && pixel < pixels; channel++)
        planes[image + channel * pixels + pixel] = rgb[image + 3 * pixel + channel] / 255.0f;
}

// One warp for each image. It writes the five highest probabilities, and then their classes.
extern "C" __global__ void top_five(const float* probabilities, float* best, int classes) {
    const float* own = probabilities + blockIdx.x * classes;
    float ceiling = 2;
    for (int rank = 0; rank < 5; rank++) {
        float highest = -1;
        int found = 0;
        for (int c = threadIdx.x; c < classes; c += 32)
            if (own[c] < ceiling && own[c] > highest) highest = own[c], found = c;
        for (int distance = 16; distance; distance /= 2) {
            float rival = __shfl_xor_sync(~0u, highest, distance);
            int its_class = __shfl_xor_sync(~0u, found, distance);
            if (rival > highest) highest = rival, found = its_class;
        }
        if (threadIdx.x == 0) {
            best[blockIdx.x * 10 + rank] = highest;
            best[blockIdx.x * 10 + 5 + rank] = found;
        }
        ceiling = highest;
    }
}
"""
MODULE, RAW = gpusched.Module(SOURCE), cupy.RawModule(code=SOURCE)
KERNELS = {name: MODULE.kernel(name) for name in ("to_planes", "top_five")}

torch.manual_seed(0)
MODEL = torchvision.models.resnet18().to("cuda", torch.half).eval().requires_grad_(False)
_noise = np.random.default_rng(0).random((8, SIDE, SIDE, 3))
IMAGES = [(image * 255 * (n + 1) / 8).astype(np.uint8) for n, image in enumerate(_noise)]


@triton.jit
def softmax(logits, probabilities, classes, width: tl.constexpr):
    columns = tl.arange(0, width)
    at, is_class = tl.program_id(0) * classes + columns, columns < classes
    row = tl.load(logits + at, mask=is_class, other=-float("inf")).to(tl.float32)
    weights = tl.exp(row - tl.max(row, 0))
    tl.store(probabilities + at, weights / tl.sum(weights, 0), mask=is_class)


def pipeline(images, launch):
    count = len(images)
    planes = torch.empty(count, 3, SIDE, SIDE, device="cuda", dtype=torch.half)
    launch("to_planes", (PIXELS // BLOCK, count), BLOCK, images, planes, PIXELS)
    probabilities = torch.empty(count, CLASSES, device="cuda")
    softmax[(count,)](MODEL(planes), probabilities, CLASSES, width=1024)
    best = torch.empty(count, 2 * TOP, device="cuda")
    launch("top_five", (count,), 32, probabilities, best, CLASSES)
    return best


@gpusched.graphed
def classify(images):
    def launch(name, grid, block, *args):
        gpusched.current_stream().launch(KERNELS[name], *args, grid=grid, block=block)

    return pipeline(images, launch)


class Worker:
    """By hand: pinned buffers, and one graph from the upload to the download."""

    def __init__(self):
        self.stream, self.graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
        self.images = torch.zeros(MAX_SIZE, SIDE, SIDE, 3, dtype=torch.uint8).pin_memory()
        self.best = torch.zeros(MAX_SIZE, 2 * TOP).pin_memory()
        with self.stream:
            self.run()
        with torch.cuda.graph(self.graph, stream=self.stream):
            self.run()

    def run(self):
        with cupy.cuda.Stream.from_external(self.stream):
            best = pipeline(self.images.cuda(non_blocking=True), self.launch)
        self.best.copy_(best, non_blocking=True)

    def launch(self, name, grid, block, source, target, size):
        RAW.get_function(name)(
            grid, (block,), (source.data_ptr(), target.data_ptr(), np.int32(size))
        )

    async def work(self, queue):
        images, best = self.images.numpy(), self.best.numpy()
        while True:
            requests = [await queue.get()]
            requests += [queue.get_nowait() for _ in range(min(queue.qsize(), MAX_SIZE - 1))]
            for row, (image, _) in enumerate(requests):
                images[row] = image
            with self.stream:
                self.graph.replay()
            await polled(self.stream)
            for row, (_, future) in enumerate(requests):
                future.set_result(best[row].copy())


def highest_probability(image):
    planes = (torch.from_numpy(image).cuda().permute(2, 0, 1)[None] / 255).half().contiguous()
    return MODEL(planes).float().softmax(1).max().item()


async def crowd(answer, tasks, seconds, expected):
    """Each request's time, and the loop's lags. Every answer is checked."""
    times, lags, end = [], [], perf_counter() + seconds

    async def ask(index):
        while (start := perf_counter()) < end:
            index = (index + 1) % len(IMAGES)
            best = await answer(IMAGES[index])
            times.append(perf_counter() - start)
            if not abs(best[0] / expected[index] - 1) < 0.02:
                raise AssertionError("wrong output")

    async def watch():
        while (start := perf_counter()) < end:
            await asyncio.sleep(0.001)
            lags.append(perf_counter() - start - 0.001)

    await asyncio.gather(watch(), *map(ask, range(tasks)))
    return times, lags


async def figures(name, answer, expected):
    await crowd(answer, TASKS, 0.05, expected)
    start = perf_counter()
    times, lags = await crowd(answer, TASKS, 0.4, expected)
    rate = len(times) / (perf_counter() - start)
    alone, _ = await crowd(answer, 1, 0.05, expected)
    return [
        (RATE, name, rate),
        (LONE, name, statistics.median(alone) * 1e6),
        (LAG, name, percentile(lags, 0.99) * 1e3),
    ]


async def serve(results):
    expected, queue = [highest_probability(image) for image in IMAGES], asyncio.Queue()
    workers = [asyncio.create_task(Worker().work(queue)) for _ in range(2)]

    def by_hand(image):
        queue.put_nowait((image, future := asyncio.get_running_loop().create_future()))
        return future

    async with gpusched.Scheduler("driver") as sched:
        infer = sched.batched(classify, max_size=MAX_SIZE, to_host=True)
        for size in [MAX_SIZE, 1] * 4:
            await asyncio.gather(*[infer(IMAGES[0]) for _ in range(size)])
        rounds = []
        for _ in range(ROUNDS):
            rounds += await figures("two batching workers by hand", by_hand, expected)
            rounds += await figures("gpusched", infer, expected)
    for worker in workers:
        worker.cancel()
    record_medians(results, rounds)


def measure(results):
    asyncio.run(serve(results))

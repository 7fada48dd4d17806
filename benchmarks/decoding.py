"""A decode loop: 30 small kernels a token, each request at a position of its own."""

import asyncio
from time import perf_counter

import cupy
import cupyx
import numpy as np
import watchdog
from workload import REPEATS, record_medians

import gpusched

SLOTS, REQUESTS = 32, 64
LAYERS, POSITIONS, WIDTH = 10, 128, 256

# Each kernel exists twice: with its position by value, and behind a pointer for a fixed graph.
SOURCE = (
    f"constexpr int POSITIONS = {POSITIONS}, WIDTH = {WIDTH};"
    + r"""
__device__ int at(int layer, int position) {
    return (layer * POSITIONS + position) * WIDTH + threadIdx.x;
}
__device__ void store_(unsigned* cache, const unsigned* state, int layer, int position) {
    cache[at(layer, position)] = state[threadIdx.x] * 40503u + position;
}
__device__ void attend_(const unsigned* cache, unsigned* state, int layer, int position) {
    unsigned sum = 0;
    for (int p = max(0, position - 7); p <= position; p++) sum += cache[at(layer, p)];
    state[threadIdx.x] ^= sum >> 2;
}
#define BOTH(name, Cache, State) \
    extern "C" __global__ void name(Cache* cache, State* state, int layer, int position) { \
        name##_(cache, state, layer, position); \
    } \
    extern "C" __global__ void name##_at(Cache* cache, State* state, int layer, const int* p) { \
        name##_(cache, state, layer, *p); \
    }
BOTH(store, unsigned, const unsigned)
BOTH(attend, const unsigned, unsigned)
extern "C" __global__ void project(unsigned* state, int* token, int layer) {
    unsigned next = state[threadIdx.x] = state[threadIdx.x] * 69069u + layer;
    if (threadIdx.x == 0) *token = next >> 8;
}
"""
)
MODULE = gpusched.Module(SOURCE)
store, attend, project = (
    MODULE.kernel(name).with_defaults(block=WIDTH) for name in ("store", "attend", "project")
)


def prompt(request):
    return np.arange(request, request + WIDTH, dtype="uint32")


def expected_tokens(request):
    state, cache = prompt(request), np.zeros((LAYERS, POSITIONS, WIDTH), "uint32")
    tokens = []
    for position in range(32 + request * 29 % 64):
        for layer in range(LAYERS):
            cache[layer, position] = state * 40503 + position
            recent = cache[layer, max(0, position - 7) : position + 1]
            state = (state ^ recent.sum(0, "uint32") >> 2) * 69069 + layer
        tokens.append(int(state[0] >> 8))
    return tokens


class GraphByHand:
    """A stream and a captured graph for each slot. The position goes through pinned memory."""

    def __init__(self, kernels):
        self.cache = cupy.zeros((LAYERS, POSITIONS, WIDTH), "uint32")
        self.state, self.words = cupy.zeros(WIDTH, "uint32"), cupy.zeros(2, "int32")
        self.position, self.token = cupyx.zeros_pinned(1, "int32"), cupyx.zeros_pinned(1, "int32")
        self.stream = stream = cupy.cuda.Stream(non_blocking=True)
        cupy.cuda.Device().synchronize()

        copy, position, token = cupy.cuda.runtime.memcpyAsync, self.words[:1], self.words[1:]
        with stream:
            stream.begin_capture()
            copy(position.data.ptr, self.position.ctypes.data, 4, 1, stream.ptr)
            for layer in np.arange(LAYERS, dtype="int32"):
                for kernel in kernels[:2]:
                    kernel((1,), (WIDTH,), (self.cache, self.state, layer, position))
                kernels[2]((1,), (WIDTH,), (self.state, token, layer))
            copy(self.token.ctypes.data, token.data.ptr, 4, 2, stream.ptr)
            self.graph = stream.end_capture()

    async def begin(self, request):
        self.state.set(prompt(request), stream=self.stream)

    async def step(self, position):
        self.position[0] = position
        self.graph.launch(self.stream)
        while not self.stream.done:  # noqa: ASYNC110  (this is the way being measured)
            await asyncio.sleep(0)
        return int(self.token[0])


def add_steps(batch, position, cache, state, token, answer):
    for layer in range(LAYERS):
        batch.launch(store, cache, state, layer, position, grid=1)
        batch.launch(attend, cache, state, layer, position, grid=1)
        batch.launch(project, state, token, layer, grid=1)
    return batch.copy(answer, token)


class Slot:
    """A batch of its own, which takes the position, or a shared one that takes arrays too."""

    def __init__(self, sched, cache, state, token, shared=None):
        self.sched, self.state, self.answer = sched, state, np.zeros(1, "int32")
        self.batch, self.arrays = shared, (cache, state, token, self.answer)
        if shared is None:
            batch = gpusched.Batch("decode")
            self.batch, self.arrays = add_steps(batch, batch.parameter("p"), *self.arrays), ()

    async def begin(self, request):
        await self.sched.copy(self.state, prompt(request))

    async def step(self, position):
        await self.sched.launch(self.batch, position, *self.arrays)
        return int(self.answer[0])


async def tokens_a_second(slots, expected):
    free = asyncio.Queue()
    for slot in slots:
        free.put_nowait(slot)

    async def serve(request):
        slot = await free.get()
        await slot.begin(request)
        tokens = [await slot.step(position) for position in range(len(expected[request]))]
        free.put_nowait(slot)
        return tokens

    start = perf_counter()
    served = await asyncio.gather(*map(serve, range(REQUESTS)))
    seconds = perf_counter() - start
    if served != expected:
        raise AssertionError("wrong tokens")
    watchdog.progress()
    return sum(map(len, served)) / seconds


async def contest():
    expected = [expected_tokens(request) for request in range(REQUESTS)]
    raw = cupy.RawModule(code=SOURCE)
    kernels = [raw.get_function(name) for name in ("store_at", "attend_at", "project")]
    shared = gpusched.Batch("decode")
    add_steps(shared, *map(shared.parameter, ("p", "cache", "state", "token", "answer")))

    async with gpusched.Scheduler("driver") as sched:
        caches = await sched.zeros((SLOTS, LAYERS, POSITIONS, WIDTH), "uint32")
        states = await sched.zeros((SLOTS, WIDTH), "uint32")
        tokens = await sched.zeros((SLOTS, 1), "int32")
        arrays = [(caches[slot], states[slot], tokens[slot]) for slot in range(SLOTS)]
        ways = {
            "a graph each, by hand": [GraphByHand(kernels) for _ in range(SLOTS)],
            "gpusched, a batch each": [Slot(sched, *each) for each in arrays],
            "gpusched, one batch for all": [Slot(sched, *each, shared) for each in arrays],
        }
        figures = [
            ("decoding, tokens/s", name, await tokens_a_second(slots, expected))
            for _ in range(1 + REPEATS)
            for name, slots in ways.items()
        ]
    return figures[len(ways) :]  # the first round warms up


def measure(results):
    record_medians(results, asyncio.run(contest()))

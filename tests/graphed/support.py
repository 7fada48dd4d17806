import anyio

import gpusched

WARM = 3
"""After so many calls with one key, the next is a replay."""

MODULE = gpusched.Module(r"""
__global__ void scale(const float* x, float* y, float by, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] = by * x[i];
}""")
scale = MODULE.kernel("scale")


def counted(fn):
    """`graphed(fn)`, whose `runs` counts how often its Python has run."""

    def counting(*args, **keywords):
        marked.runs += 1
        return fn(*args, **keywords)

    marked = gpusched.graphed(counting)
    marked.runs = 0
    return marked


async def replayed(sched, fn, make_args, **options):
    """Warm up on some arguments, and give the result of a replay on new ones, and those."""
    for _ in range(WARM):
        await sched.call(fn, *make_args(), **options)
    runs, args = fn.runs, make_args()
    result = await sched.call(fn, *args, **options)
    assert fn.runs == runs
    return result, args


async def concurrently(count, request):
    results = [None] * count

    async def one(index):
        results[index] = await request(index)

    async with anyio.create_task_group() as tasks:
        for index in range(count):
            tasks.start_soon(one, index)
    return results

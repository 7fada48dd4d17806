"""Random copies between strided views, for any backend, with NumPy as the judge."""

import math

import numpy as np

import gpusched


def random_view(rng, shape):
    """The shape of a larger array, and a key that takes a view of `shape` from it."""
    whole, key = [], []
    for length in shape:
        step, before = rng.choice([1, 1, 1, 2, 3, -1, -2]), rng.choice([0, 0, 1])
        last = before + (length - 1) * abs(step)
        whole.append(last + rng.choice([1, 1, 3]))
        key.append(
            slice(before, last + 1, step)
            if step > 0
            else slice(last, before - 1 if before else None, step)
        )
        if rng.random() < 0.15:
            whole.append(3)
            key.append(1)
    return tuple(whole), tuple(key)


async def random_end(sched, rng, kind, shape, dtype):
    """An array of this kind, what it holds, and the key of the view to copy."""
    whole, key = random_view(rng, shape)
    noise = rng.randbytes(math.prod(whole) * np.dtype(dtype).itemsize)
    contents = np.frombuffer(noise, dtype).reshape(whole).copy()
    if kind == "device":
        return await sched.to_device(contents), contents, key
    array = await sched.pinned(whole, dtype) if kind == "pinned" else np.empty(whole, dtype, "F")
    array = array.copy("C") if kind == "host" and rng.random() < 0.7 else array
    array[...] = contents
    return array, contents, key


async def check_random_copies(sched, rng, count):
    for _ in range(count):
        shape = tuple(rng.choice([1, 2, 5, 19]) for _ in range(rng.randint(1, 3)))
        shape = shape if math.prod(shape) < 500 else shape[:2]
        dtype = rng.choice(["u1", "u4", "u8", "V3"])
        kinds = rng.sample(["device", rng.choice(["device", "host", "host", "pinned"])], 2)
        target, expected, to = await random_end(sched, rng, kinds[0], shape, dtype)
        source, contents, key = await random_end(sched, rng, kinds[1], shape, dtype)

        if rng.random() < 0.5:
            await sched.copy(target[to], source[key])
        else:
            await sched.launch(gpusched.Batch().copy(target[to], source[key]))
        expected[to] = contents[key]
        found = await sched.to_host(target) if kinds[0] == "device" else target
        assert found.tobytes() == expected.tobytes(), (kinds, shape, dtype, to, key)

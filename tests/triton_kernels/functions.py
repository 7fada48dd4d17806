"""Triton functions of the kinds that people write."""

import triton
import triton.language as tl


@triton.jit
def twice(x, y, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + at, 2 * tl.load(x + at, at < n), at < n)


@triton.jit
def affine(x, bias, y, n, scale=1.0, negate=False, BLOCK: tl.constexpr = 128):
    at = tl.arange(0, BLOCK)
    value = scale * tl.load(x + at, at < n)
    if bias is not None:
        value += tl.load(bias + at, at < n)
    if negate:
        value = -value
    tl.store(y + at, value, at < n)


@triton.jit
def put(out, value):
    tl.store(out, value)


@triton.jit
def gather(x, y, stride, n, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    tl.store(y + at, tl.load(x + at * stride, at < n), at < n)


@triton.heuristics({"BLOCK": lambda args: triton.next_power_of_2(args["x"].shape[1])})
@triton.jit
def softmax(x, y, width, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    row = tl.program_id(0) * width
    values = tl.load(x + row + at, at < width, other=-float("inf"))
    powers = tl.exp(values - tl.max(values))
    tl.store(y + row + at, powers / tl.sum(powers), at < width)


@triton.jit
def running_total(x, y, total, BLOCK: tl.constexpr):
    values = tl.load(x + tl.arange(0, BLOCK))
    tl.store(y + tl.arange(0, BLOCK), tl.cumsum(values))
    tl.atomic_add(total, tl.sum(values))


@triton.jit
def matmul(a, b, c, n, k, TILE: tl.constexpr):
    rows = tl.program_id(0) * TILE + tl.arange(0, TILE)
    columns = tl.program_id(1) * TILE + tl.arange(0, TILE)
    inner = tl.arange(0, TILE)
    left = a + rows[:, None] * k + inner[None, :]
    right = b + inner[:, None] * n + columns[None, :]
    total = tl.zeros((TILE, TILE), tl.float32)
    for _ in range(k // TILE):
        total = tl.dot(tl.load(left), tl.load(right), total)
        left += TILE
        right += TILE * n
    tl.store(c + rows[:, None] * n + columns[None, :], total)


@triton.jit
def increment_tiles(x, y, rows, columns, TILE: tl.constexpr):
    """From sm_90 on, each program builds its descriptors in global scratch memory."""
    source = tl.make_tensor_descriptor(x, [rows, columns], [columns, 1], [TILE, TILE])
    target = tl.make_tensor_descriptor(y, [rows, columns], [columns, 1], [TILE, TILE])
    corner = [tl.program_id(0) * TILE, tl.program_id(1) * TILE]
    target.store(corner, source.load(corner) + 1)

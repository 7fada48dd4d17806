"""Triton functions, in a module that workers can import."""

import triton
import triton.language as tl

import gpusched


@triton.jit
def twice(x, n, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    tl.store(x + at, 2 * tl.load(x + at, at < n), at < n)


@triton.autotune([triton.Config({"BLOCK": 64})], key=["n"])
@triton.jit
def tuned(x, n, BLOCK: tl.constexpr):
    twice(x, n, BLOCK)


kernel = gpusched.Kernel.from_triton(twice, BLOCK=64)

import triton
import triton.language as tl


@triton.jit
def triton_add(x, y, amount, n: tl.constexpr):
    offsets = tl.arange(0, n)
    tl.store(y + offsets, tl.load(x + offsets) + amount)

"""Integer arithmetic and bit manipulation. All of it must be exact."""

import numpy as np

from .case import N, Out, case, columns, each, random_bits, wrapped


def truncated(a, b):
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


@case("""
__global__ void int32_arithmetic(const int* x, const int* y, int* out) {
    int a = x[I], b = y[I]; u32 c = a, d = b; ROW(12);
    PUT(c + d); PUT(c - d); PUT(c * d + 7); PUT(min(a, b)); PUT(max(c, d)); PUT(abs(a | 1));
    PUT(__mulhi(a, b)); PUT(__umulhi(c, d)); PUT(__sad(a, b, 3)); PUT(__hadd(a, b));
    PUT(__mul24(a << 8 >> 8, b << 8 >> 8)); PUT((a < b) + 2 * (c < d));
}""")
def int32_arithmetic(rng):
    x, y = random_bits(rng, "int32"), random_bits(rng, "int32")
    a, b = x.astype("int64"), y.astype("int64")
    c, d = x.view("uint32").astype("uint64"), y.view("uint32").astype("uint64")
    out = columns(
        "int32",
        *(a + b, a - b, a * b + 7, np.minimum(a, b), np.maximum(c, d), abs(a | 1)),
        *(a * b >> 32, c * d >> 32, abs(a - b) + 3, a + b >> 1),
        *((x << 8 >> 8) * (y << 8 >> 8), (a < b) + 2 * (c < d)),
    )
    return x, y, out


@case("""
__global__ void int64_arithmetic(const i64* x, const i64* y, i64* out) {
    i64 a = x[I], b = y[I]; u64 c = a, d = b; ROW(6);
    PUT(c * d + c); PUT(__mul64hi(a, b)); PUT(__umul64hi(c, d)); PUT(max(a, b)); PUT(min(c, d));
    PUT((i64)(int)a * (int)b);
}""")
def int64_arithmetic(rng):
    a, b = random_bits(rng, "int64"), random_bits(rng, "int64")
    c, d = a.view("uint64"), b.view("uint64")
    high = [wrapped(each(lambda p, q: p * q >> 64, *pair), "int64") for pair in ((a, b), (c, d))]
    wide = a.astype("int32").astype("int64") * b.astype("int32")
    return a, b, columns("int64", c * d + c, *high, np.maximum(a, b), np.minimum(c, d), wide)


@case("""
__global__ void division(const i64* x, const int* y, i64* out) {
    i64 a = x[I]; int b = y[I]; ROW(7);
    PUT(a / b); PUT(a % b); PUT((u64)a / (u32)b); PUT((int)a / b); PUT((int)a % b);
    PUT((u32)a % (u32)b); PUT(a / 1000);
}""")
def division(rng):
    a, b = random_bits(rng, "int64"), random_bits(rng, "int32")
    b[(b == 0) | (b == -1)] = -7
    low, divisor = a.astype("int32"), b.view("uint32")
    out = columns(
        "int64",
        *(each(truncated, a, b), np.fmod(a, b), a.view("uint64") // divisor),
        *(each(truncated, low, b), np.fmod(low, b), low.view("uint32") % divisor),
        each(lambda p: truncated(p, 1000), a),
    )
    return a, b, out


@case("""
__global__ void narrow_integers(const signed char* x, const u16* y, short* out) {
    signed char a = x[I]; u16 b = y[I]; ROW(5);
    PUT(a * b); PUT((u8)a + (short)b); PUT((signed char)(b >> 3)); PUT(a >> 2); PUT(b / 3);
}""")
def narrow_integers(rng):
    x, y = random_bits(rng, "int8"), random_bits(rng, "uint16")
    a, b = x.astype(int), y.astype(int)
    return x, y, columns("int16", a * b, (a & 255) + b, (b >> 3).astype("int8"), a >> 2, b // 3)


@case("""
__global__ void bit_counting(const u64* x, int* out) {
    u64 a = x[I]; u32 b = a; ROW(8);
    PUT(__popc(b)); PUT(__popcll(a)); PUT(__clz(b)); PUT(__clzll(a));
    PUT(__ffs(b)); PUT(__ffsll(a)); PUT(__brev(b)); PUT(__brevll(a) >> 8);
}""")
def bit_counting(rng):
    a = random_bits(rng, "uint64")
    b = a.astype("uint32")
    out = columns(
        "int32",
        *(np.bitwise_count(b), np.bitwise_count(a)),
        *(32 - each(int.bit_length, b), 64 - each(int.bit_length, a)),
        *(each(lambda p: (p & -p).bit_length(), word) for word in (b, a)),
        wrapped(each(lambda p: int(f"{p:032b}"[::-1], 2), b), "int32"),
        wrapped(each(lambda p: int(f"{p:064b}"[::-1], 2) >> 8, a), "int32"),
    )
    return a, out


@case("""
__global__ void shifts_and_permutes(const u32* x, const u32* y, const u32* z, u32* out) {
    u32 a = x[I], b = y[I], s = z[I]; ROW(7);
    PUT(a << (s & 31)); PUT((int)a >> (s & 31)); PUT(__funnelshift_l(a, b, s));
    PUT(__funnelshift_r(a, b, s)); PUT(__funnelshift_rc(a, b, s & 63)); PUT(a >> 5 & 0x7ff);
    PUT(__byte_perm(a, b, s & 0x7777));
}""")
def shifts_and_permutes(rng):
    a, b, s = (random_bits(rng, "uint32") for _ in range(3))
    both = b.astype("uint64") << 32 | a
    permuted = sum((both >> (s >> 4 * k & 7) * 8 & 255) << 8 * k for k in range(4))
    out = columns(
        "uint32",
        *(a << (s & 31), a.view("int32") >> (s & 31), both << (s & 31) >> 32),
        *(both >> (s & 31), both >> np.minimum(s & 63, 32), a >> 5 & 0x7FF, permuted),
    )
    return a, b, s, out


@case("""
__global__ void packed_dot_products(const int* x, const int* y, int* out) {
    int a = x[I], b = y[I]; ROW(4);
    PUT(__dp4a(a, b, 5)); PUT(__dp4a((u32)a, (u32)b, 5u));
    PUT(__dp2a_lo(a, b, 5)); PUT(__dp2a_hi(a, b, 5));
}""")
def packed_dot_products(rng):
    x, y = random_bits(rng, "int32"), random_bits(rng, "int32")

    def parts(words, dtype):
        return words.view(dtype).reshape(N, -1).astype(int)

    products = (
        parts(x, "int8") * parts(y, "int8"),
        parts(x, "uint8") * parts(y, "uint8"),
        parts(x, "int16") * parts(y, "int8")[:, :2],
        parts(x, "int16") * parts(y, "int8")[:, 2:],
    )
    return x, y, columns("int32", *(product.sum(1) + 5 for product in products))


@case(
    """
__global__ void integers_of_128_bits(const u64* x, const u64* y, u64* out) {
    unsigned __int128 p = (unsigned __int128)x[I] * y[I] + ((unsigned __int128)y[I] << 61); ROW(3);
    PUT((u64)p); PUT((u64)(p >> 64)); PUT((u64)(p % (x[I] / 3 + 11)));
}""",
    options=["--device-int128"],
)
def integers_of_128_bits(rng):
    x, y = random_bits(rng, "uint64"), random_bits(rng, "uint64")
    p = each(lambda a, b: (a * b + (b << 61)) % 2**128, x, y)
    return x, y, columns("uint64", p % 2**64, p >> 64, p % (x.astype(object) // 3 + 11))


@case(
    """
__global__ void counter_hash(u64 seed, u64* out, int n) {
    for (int i = I; i < n; i += gridDim.x * blockDim.x) {
        u64 z = seed + i;
        for (int round = 0; round < 3; round++) z = (z ^ z >> 29) * 0xd1342543de82ef95ull + round;
        out[i] = z;
    }
}""",
    grid=3,
    block=96,
)
def counter_hash(rng):
    z = np.arange(1000, dtype="uint64") + 2**63
    for round_ in range(3):
        z = (z ^ z >> 29) * 0xD1342543DE82EF95 + round_
    return 2**63, Out(z), z.size


@case("""
__global__ void collatz(int* out) {
    int steps = 0;
    for (u64 n = I + 1; n != 1; steps++) n = n % 2 ? 3 * n + 1 : n / 2;
    out[I] = steps;
}""")
def collatz(rng):
    def steps(n):
        return 0 if n == 1 else 1 + steps(3 * n + 1 if n % 2 else n // 2)

    return (Out(each(steps, np.arange(1, N + 1)).astype("int32")),)


@case("""
__global__ void bytecode_switch(const u8* program, int length, u32* out) {
    u32 v = I;
    for (int pc = 0; pc < length; pc++) switch ((program[pc] + I) % 8) {
        case 0: v += 17; break;          case 1: v *= 5; break;
        case 2: v ^= v >> 3; break;      case 3: v = ~v; break;
        case 4: v /= 3; break;           case 5: v = v << 7 | v >> 25; break;
        case 6: v -= pc; break;          default: v |= 64;
    }
    out[I] = v;
}""")
def bytecode_switch(rng):
    program, index = rng.integers(0, 8, 40, "uint8"), np.arange(N, dtype="uint32")
    v = index
    for pc, code in enumerate(program):
        outcomes = [v + 17, v * 5, v ^ v >> 3, ~v, v // 3, v << 7 | v >> 25, v - pc, v | 64]
        v = np.choose((code + index) % 8, outcomes)
    return program, program.size, Out(v)


@case(
    """
__global__ void three_dimensions(int* out) {
    int block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
    int thread = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
    u32 lane; asm("mov.u32 %0, %%laneid;" : "=r"(lane));
    int* row = out + 7 * (block * blockDim.x * blockDim.y * blockDim.z + thread);
    PUT(blockIdx.z); PUT(blockIdx.y); PUT(blockIdx.x);
    PUT(threadIdx.z); PUT(threadIdx.y); PUT(threadIdx.x); PUT(lane);
}""",
    grid=(2, 3, 4),
    block=(5, 3, 7),
)
def three_dimensions(rng):
    places = np.indices((4, 3, 2, 7, 3, 5)).reshape(6, -1)
    return (columns("int32", *places, np.arange(places.shape[1]) % 105 % 32),)

"""Hand-written PTX, and instructions that the compiler seldom chooses."""

import numpy as np

from .case import N, Out, case, columns, each, normal, random_bits, wrapped

HEADER = ".version 8.0\n.target sm_80\n.address_size 64\n"


@case(
    HEADER
    + """
.visible .entry ptx_vector_add(.param .u64 a, .param .u64 b, .param .u64 c, .param .u32 n)
{
    .reg .pred done;  .reg .u32 i, count, size;  .reg .u64 offset, p<3>;  .reg .f32 x, y;
    mov.u32 i, %ctaid.x;  mov.u32 size, %ntid.x;  mov.u32 count, %tid.x;
    mad.lo.u32 i, i, size, count;
    ld.param.u32 count, [n];
    setp.hs.u32 done, i, count;
    @done exit;
    mul.wide.u32 offset, i, 4;  /* generic addresses, with no cvta */
    ld.param.u64 p0, [a];  ld.param.u64 p1, [b];  ld.param.u64 p2, [c];
    add.u64 p0, p0, offset;  add.u64 p1, p1, offset;  add.u64 p2, p2, offset;
    ld.f32 x, [p0];  ld.f32 y, [p1];
    add.f32 x, x, y;
    sub.f32 x, x, 1.5e0;
    st.f32 [p2], x;
}""",
    grid=4,
)
def ptx_vector_add(rng):
    a, b = normal(rng, 1000), normal(rng, 1000)
    return a, b, Out(a + b - 1.5), a.size


CALLS_AND_TABLES = (
    HEADER
    + """
.const .align 4 .s32 biases[3] = {-5, 0x10, 010};

.func (.reg .s32 result) biased(.reg .s32 value, .reg .u32 which)
{
    .reg .u64 place;  .reg .s32 bias;
    mov.u64 place, biases;
    mad.wide.u32 place, which, 4, place;
    ld.const.s32 bias, [place];
    add.s32 result, value, bias;
    ret;
}

.visible .entry ptx_calls_and_tables(.param .u64 .ptr .global .align 16 out)
{
    .reg .v2 .s32 pair;  .reg .u32 i, which;  .reg .s32 v;  .reg .u64 place;  .reg .pred odd, even;
    mov.u32 i, %tid.x;
    rem.u32 which, i, 3;
    call (v), biased, (i, which);
    mov.s32 pair.x, v;
    arms: .branchtargets first, second, third;
    brx.idx which, arms;
first:  mov.s32 pair.y, WARP_SZ;  bra.uni joined;
second: { .reg .s32 v;  mov.s32 v, -9;  mov.s32 pair.y, v; }  bra joined;
third:  mov.s32 pair.y, v;
joined:
    and.b32 which, i, 1;
    setp.ne.u32 odd|even, which, 0;
    @!even neg.s32 pair.x, pair.x;
    ld.param.u64 place, [out];
    mad.wide.u32 place, i, 8, place;
    st.global.v2.s32 [place], pair;
    ret;
}"""
)


@case(CALLS_AND_TABLES)
def ptx_calls_and_tables(rng):
    i = np.arange(N)
    v = i + np.array([-5, 16, 8])[i % 3]
    return (columns("int32", np.where(i % 2, -v, v), np.choose(i % 3, [32, -9, v])),)


_ASM = r"""
#define ASM(text) { u32 d; asm(text : "=r"(d) : "r"(a), "r"(b), "r"(p), "r"(n)); PUT(d); }
"""


@case(
    _ASM
    + """
__global__ void bit_fields(const u32* x, const u32* y, const u32* places, u32* out) {
    u32 a = x[I], b = y[I], p = places[2 * I], n = places[2 * I + 1]; ROW(13);
    ASM("bfe.u32 %0, %1, %3, %4;") ASM("bfe.s32 %0, %1, %3, %4;") ASM("bfi.b32 %0, %1, %2, %3, %4;")
    ASM("shl.b32 %0, %1, %3;") ASM("shr.u32 %0, %1, %3;") ASM("shr.s32 %0, %1, %3;")
    ASM("bfind.s32 %0, %1;") ASM("bmsk.clamp.b32 %0, %3, %4;") ASM("szext.wrap.s32 %0, %1, %4;")
    ASM("lop3.b32 %0, %1, %2, %3, 0xca;") ASM("prmt.b32 %0, %1, %2, 0x8d1f;")
    ASM("add.sat.s32 %0, %1, %2;") ASM("cvt.sat.s8.s32 %0, %1;")
}"""
)
def bit_fields(rng):
    x, y = random_bits(rng, "uint32"), random_bits(rng, "uint32")
    places = rng.integers(0, 40, (N, 2), "uint32")
    a, b, p, n = (values.astype(object) for values in (x, y, *places.T))
    s, t = x.view("int32").astype(object), y.view("int32").astype(object)

    def extend(value, bits):
        return bits and value % (1 << bits) - (value >> bits - 1 & 1) * (1 << bits)

    field = ((1 << n) - 1) << p
    permuted = (b >> 31) * 0xFF | a & 0xFF00 | (b >> 15 & 1) * 0xFF0000 | (a >> 7 & 1) * 0xFF000000
    results = (
        *(a >> p & (1 << n) - 1, each(extend, s >> p, n), b & ~field | a << p & field),
        *(a << p, a >> p, s >> p, each(lambda v: max(v, ~v).bit_length() - 1, s), field),
        *(each(extend, s, n % 32), a & b | ~a & p, permuted),
        *(np.clip(s + t, -(2**31), 2**31 - 1), np.clip(s, -128, 127)),
    )
    return x, y, places, columns("uint32", *(wrapped(result, "uint32") for result in results))


@case("""
__global__ void carry_chains(const u32* x, const u32* y, u32* out) {
    const u32 *a = x + 2 * I, *b = y + 2 * I;
    u32* row = out + 9 * I;
#define CHAIN(text) asm("{" text "}" : "=&r"(row[0]), "=&r"(row[1]), "=&r"(row[2]) \\
                        : "r"(a[0]), "r"(a[1]), "r"(b[0]), "r"(b[1])); row += 3;
    CHAIN("add.cc.u32 %0, %3, %5; addc.cc.u32 %1, %4, %6; addc.u32 %2, 0, 0;")
    CHAIN("sub.cc.u32 %0, %3, %5; subc.cc.u32 %1, %4, %6; subc.u32 %2, 0, 0;")
    CHAIN("mad.lo.cc.u32 %0, %3, %4, %5; madc.hi.cc.u32 %1, %3, %4, %6; addc.u32 %2, 0, 0;")
}""")
def carry_chains(rng):
    x, y = random_bits(rng, "uint64"), random_bits(rng, "uint64")
    a, b = x.astype(object), y.astype(object)
    totals = a + b, a - b, a % 2**32 * (a >> 32) + b
    words = [wrapped(total >> shift, "uint32") for total in totals for shift in (0, 32, 64)]
    return x.view("uint32"), y.view("uint32"), columns("uint32", *words)

"""Floating point. What IEEE 754 defines must be exact; the math library has a tolerance."""

import math
from fractions import Fraction

import ml_dtypes
import numpy as np

from .case import N, Out, case, columns, each, normal, random_bits

SPECIALS = [0.0, -0.0, np.inf, -np.inf, np.nan, 0.5, 1.5, 2.5, -2.5, 1e-40, 3e9, -3e9, 1e20, -1e20]


def awkward(rng, dtype="float32"):
    values = normal(rng, dtype="float64") * 10.0 ** rng.integers(-9, 9, N)
    values[: len(SPECIALS)] = SPECIALS
    return rng.permutation(values).astype(dtype)


def directed(exact, dtype):
    """Exact fractions rounded to nearest, towards zero, down and up."""
    nearest = exact.astype("float64").astype(dtype)
    error = each(Fraction, nearest) - exact
    down = np.where(error > 0, np.nextafter(nearest, -np.inf), nearest)
    up = np.where(error < 0, np.nextafter(nearest, np.inf), nearest)
    return nearest, np.where(exact > 0, down, up), down, up


@case(
    """
__global__ void saxpy(float a, const float* x, float* y, int n) {
    if (I < n) y[I] += a * x[I];
}""",
    grid=4,
    rtol=1e-6,
    atol=1e-6,
)
def saxpy(rng):
    x, y = normal(rng, 1000), normal(rng, 1000)
    return 2.5, x, Out(y + 2.5 * x, y), x.size


for _type, _dtype in ("float", "float32"), ("double", "float64"):

    def ieee_arithmetic(rng, dtype=_dtype):
        a, b = awkward(rng, dtype), awkward(rng, dtype)
        out = columns(
            dtype,
            *(a + b, a * b, a / b, np.sqrt(a), np.fmin(a, b), np.fmax(a, b), -abs(a)),
            *(np.floor(a), np.ceil(a), np.trunc(a), np.rint(a), np.copysign(3, np.fmin(b, 1))),
            (a < b) + 2 * ~(a >= b) + 4 * np.isnan(a) + 8 * np.isinf(a) + 16 * (a != b),
        )
        return a, b, out

    ieee_arithmetic.__name__ += f"_{_type}"
    case(
        """
template <class T> __global__ void ieee(const T* x, const T* y, T* out) {
    T a = x[I], b = y[I]; ROW(13);
    PUT(a + b); PUT(a * b); PUT(a / b); PUT(sqrt(a)); PUT(fmin(a, b)); PUT(fmax(a, b));
    PUT(-fabs(a)); PUT(floor(a)); PUT(ceil(a)); PUT(trunc(a)); PUT(rint(a));
    PUT(copysign(T(3), b < 1 ? b : T(1)));
    PUT((a < b) + 2 * !(a >= b) + 4 * !!isnan(a) + 8 * !!isinf(a) + 16 * (a != b));
}""",
        name=f"ieee<{_type}>",
    )(ieee_arithmetic)


@case("""
#define MODES(f, ...) PUT(f##_rn(__VA_ARGS__)); PUT(f##_rz(__VA_ARGS__)); \\
                      PUT(f##_rd(__VA_ARGS__)); PUT(f##_ru(__VA_ARGS__))
__global__ void rounding_modes(const float* x, const double* y, const i64* z, double* out) {
    float a = x[I], b = x[I ^ 1]; double c = y[I], d = y[I ^ 1]; ROW(40);
    MODES(__fadd, a, b); MODES(__fmul, a, b); MODES(__fdiv, a, b); MODES(__fmaf, a, b, a);
    MODES(__double2float, c); MODES(__ll2float, z[I]);
    MODES(__dadd, c, d); MODES(__ddiv, c, d); MODES(__fma, c, d, c); MODES(__ull2double, z[I]);
}""")
def rounding_modes(rng):
    x, y, z = normal(rng), normal(rng, dtype="float64"), random_bits(rng, "int64")
    a, c, pair = each(Fraction, x), each(Fraction, y), np.arange(N) ^ 1
    b, d = a[pair], c[pair]
    singles = a + b, a * b, a / b, a * b + a, c, each(Fraction, z)
    doubles = c + d, c / d, c * d + c, each(Fraction, z.view("uint64"))
    results = [column for exact in singles for column in directed(exact, "float32")]
    results += [column for exact in doubles for column in directed(exact, "float64")]
    return x, y, z, columns("float64", *results)


@case("""
__global__ void floats_to_integers(const float* x, i64* out) {
    float a = x[I]; ROW(8);
    PUT(__float2int_rn(a)); PUT(__float2int_rz(a)); PUT(__float2int_rd(a)); PUT(__float2int_ru(a));
    PUT(__float2uint_rz(a)); PUT(__float2ll_rn(a)); PUT(__double2int_rz(a * 0.5));
    PUT(__float_as_int(__saturatef(a) + 1.0f));
}""")
def floats_to_integers(rng):
    x = awkward(rng)

    def convert(whole, dtype, nan):
        info = np.iinfo(dtype)
        return each(lambda v: nan if v != v else int(min(max(v, info.min), info.max)), whole)

    out = columns(
        "int64",
        *(convert(round_(x), "int32", 0) for round_ in (np.rint, np.trunc, np.floor, np.ceil)),
        *(convert(np.trunc(x), "uint32", 0), convert(np.rint(x), "int64", -(2**63))),
        convert(np.trunc(x.astype("float64") / 2), "int32", -(2**31)),
        (np.clip(np.nan_to_num(x), 0, 1) + 1).view("int32"),
    )
    return x, out


_LIBRARY = """
template <class T> __global__ void library(const T* x, T* out) {
    T a = x[I], p = fabs(a) + T(0.1); ROW(20);
    PUT(exp(a)); PUT(expm1(a)); PUT(exp2(a)); PUT(log(p)); PUT(log1p(p)); PUT(log10(p));
    PUT(sin(a)); PUT(cos(a)); PUT(tan(a)); PUT(asin(a / 8)); PUT(atan2(a, p - 1)); PUT(tanh(a));
    PUT(sinh(a)); PUT(pow(p, a)); PUT(cbrt(a)); PUT(hypot(a, p)); PUT(rsqrt(p)); PUT(erf(a));
    PUT(lgamma(p)); PUT(fmod(a * 64, p));
}"""


def _library(x):
    narrow = abs(x) + x.dtype.type(0.1)
    a, p = x.astype("float64"), narrow.astype("float64")
    out = columns(
        x.dtype,
        *(np.exp(a), np.expm1(a), np.exp2(a), np.log(p), np.log1p(p), np.log10(p), np.sin(a)),
        *(np.cos(a), np.tan(a), np.arcsin(a / 8), np.arctan2(a, narrow - 1), np.tanh(a)),
        *(np.sinh(a), p**a, np.cbrt(a), np.hypot(a, p), p**-0.5, each(math.erf, a)),
        *(each(math.lgamma, p), np.fmod(a * 64, p)),
    )
    return x, out


@case(_LIBRARY, name="library<float>", rtol=3e-6, atol=1e-6)
def math_library_float(rng):
    return _library(normal(rng))


@case(_LIBRARY, name="library<double>", rtol=1e-14, atol=1e-14)
def math_library_double(rng):
    return _library(normal(rng, dtype="float64"))


@case(
    """
__global__ void sine_of_huge_angles(const float* x, double* out) {
    ROW(2); PUT(sinf(x[I])); PUT(cos((double)x[I]));
}""",
    atol=3e-7,
)
def sine_of_huge_angles(rng):
    x = normal(rng) * 10 ** rng.uniform(4, 30, N).astype("float32")
    return x, columns("float64", np.sin(x.astype("float64")), np.cos(x.astype("float64")))


@case(
    """
__global__ void fast_math(const float* x, float* out) {
    float a = x[I], p = fabsf(a) + 0.5f; ROW(7);
    PUT(expf(a)); PUT(logf(p)); PUT(sinf(a)); PUT(cosf(a)); PUT(a / p); PUT(sqrtf(p));
    PUT(powf(p, a));
}""",
    options=["--use_fast_math"],
    rtol=1e-5,
    atol=1e-5,
)
def fast_math(rng):
    a = rng.uniform(-3, 3, N).astype("float32")
    p = abs(a) + 0.5
    return a, columns("float32", np.exp(a), np.log(p), np.sin(a), np.cos(a), a / p, p**0.5, p**a)


@case(
    """
__global__ void flush_to_zero(const float* x, float* out) {
    ROW(2); PUT(x[I] * 0.25f); PUT(x[I] * 1024.0f);
}""",
    options=["--ftz=true"],
)
def flush_to_zero(rng):
    def flush(values):
        return np.where(abs(values) < 2.0**-126, 0, values)

    x = normal(rng) * np.float32(2.0**-124)
    return x, columns("float32", flush(flush(x) * 0.25), flush(x) * 1024)


@case(
    """
#include <cuda_fp16.h>
__global__ void every_half(const __half* x, const __half* y, __half* out, float* wide) {
    __half a = x[I], b = y[I]; ROW(6);
    PUT(__hadd_rn(a, b)); PUT(__hmul_rn(a, b)); PUT(__hfma(a, b, a)); PUT(__hmax(a, b));
    PUT(__hlt(a, b) ? __hneg(a) : __habs(b)); PUT(hfloor(a));
    wide[I] = __half2float(a);
}""",
    grid=256,
)
def every_half(rng):
    x = np.arange(2**16, dtype="uint16").view("float16")
    y = rng.permutation(x)
    # Multiplying quiets signalling NaNs, which NumPy's fmax treats differently from host to host.
    a, b = x.astype("float64") * 1, y.astype("float64") * 1
    results = a + b, a * b, a * b + a, np.fmax(a, b), np.where(a < b, -a, abs(b)), np.floor(a)
    return x, y, columns("float16", *results), Out(x.astype("float32"))


@case("""
#include <cuda_fp16.h>
__global__ void rounding_to_half(const float* x, const int* k, __half* out) {
    float a = x[I]; ROW(6);
    PUT(__float2half_rn(a)); PUT(__float2half_rz(a)); PUT(__float2half_rd(a));
    PUT(__float2half_ru(a)); PUT(__double2half(a * 1.1)); PUT(__int2half_rn(k[I]));
}""")
def rounding_to_half(rng):
    x, k = awkward(rng), random_bits(rng, "int32")
    nearest = x.astype("float16")
    down = np.where(nearest > x, np.nextafter(nearest, np.float16(-np.inf)), nearest)
    up = np.where(nearest < x, np.nextafter(nearest, np.float16(np.inf)), nearest)
    results = nearest, np.where(x > 0, down, up), down, up, x.astype("float64") * 1.1, k
    return x, k, columns("float16", *results)


@case(
    """
#include <cuda_fp16.h>
__global__ void half_pairs(const __half* x, __half* halves) {
    __half2 a = ((const __half2*)x)[I], b = __lowhigh2highlow(a), *out = (__half2*)halves; ROW(5);
    PUT(__hfma2(a, b, a)); PUT(__hsub2(a, b)); PUT(__hgt2(a, b)); PUT(h2exp(a));
    PUT(__floats2half2_rn(__low2float(a) * 3, __high2float(a) * 5));
}""",
    rtol=1e-3,
)
def half_pairs(rng):
    x = normal(rng, N, 2, dtype="float16")
    a, b = x.astype("float64"), x[:, ::-1].astype("float64")
    return x, columns("float16", a * b + a, a - b, a > b, np.exp(a), a * [3, 5])


@case("""
#include <cuda_bf16.h>
__global__ void bfloat16_arithmetic(const float* x, const float* y, float* out) {
    __nv_bfloat16 a = __float2bfloat16(x[I]), b = __float2bfloat16(y[I]); ROW(7);
    __nv_bfloat162 pair = __hmul2(__halves2bfloat162(a, b), __floats2bfloat162_rn(3.0f, 0.5f));
    PUT(a); PUT(__hadd_rn(a, b)); PUT(__hmul_rn(a, b)); PUT(__hmin(a, b));
    PUT(__float2bfloat16_rz(x[I])); PUT(__low2float(pair)); PUT(__high2float(pair));
}""")
def bfloat16_arithmetic(rng):
    def narrow(values):
        return values.astype(ml_dtypes.bfloat16).astype("float32")

    x, y = awkward(rng), awkward(rng)
    a, b, chopped = narrow(x), narrow(y), (x.view("uint32") & 0xFFFF0000).view("float32")
    results = a, a + b, a * b, np.fmin(a, b), chopped, a * 3, b / 2
    return x, y, columns("float32", *map(narrow, results))


@case(
    """
__global__ void mandelbrot(int* out) {
    int px = blockIdx.x * 8 + threadIdx.x, py = blockIdx.y * 8 + threadIdx.y, n = 0;
    double cx = px / 16.0 - 2, cy = py / 16.0 - 1, x = 0, y = 0;
    for (; n < 50 && x * x + y * y <= 4; n++) {
        double next = x * x - y * y + cx;
        y = 2 * x * y + cy; x = next;
    }
    out[py * 48 + px] = n;
}""",
    options=["--fmad=false"],
    grid=(6, 4),
    block=(8, 8),
)
def mandelbrot(rng):
    def escape(cx, cy):
        x = y = n = 0
        while n < 50 and x * x + y * y <= 4:
            x, y, n = x * x - y * y + cx, 2 * x * y + cy, n + 1
        return n

    counts = [[escape(px / 16 - 2, py / 16 - 1) for px in range(48)] for py in range(32)]
    return (Out(np.array(counts, "int32")),)

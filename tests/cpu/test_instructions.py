"""Corners of PTX that the corpus does not reach. The values follow the PTX manual."""

import ctypes
import platform

import pytest

from cpu.direct import evaluate

RESULTS = {
    "div.s32 %r0, -2147483648, -1": 0x80000000,
    "rem.s32 %r0, -2147483648, -1": 0,
    "div.u32 %r0, 7, 0": 0xFFFFFFFF,  # unspecified, but the host must not trap
    "mul24.hi.u32 %r0, 0xffffff, 0xffffff": 0xFFFFFE00,
    "mad24.lo.s32 %r0, 0xffffff, 3, 10": 7,
    "bfind.shiftamt.u32 %r0, 0x100": 23,
    "bfind.u64 %r0, 0": 0xFFFFFFFF,
    "cnot.b32 %r0, 0": 1,
    "fns.b32 %r0, 0xaaaaaaaa, 3, 1": 3,
    "fns.b32 %r0, 0xaaaaaaaa, 2, 3": 7,
    "fns.b32 %r0, 0xaaaaaaaa, 2, -1": 1,
    "fns.b32 %r0, 0xaaaaaaaa, 2, 0": 0xFFFFFFFF,
    "fns.b32 %r0, 0xaaaaaaaa, 0, 17": 0xFFFFFFFF,
    "add.u16x2 %r0, 0x0001ffff, 0x00010001": 0x00020000,
    "max.s16x2.relu %r0, 0xfffe0005, 0xffff0002": 0x00000005,
    "slct.u32.f32 %r0, 1, 2, 0f80000000": 1,
    "slct.u32.s32 %r0, 1, 2, -1": 2,
    "set.lt.f32.s32 %r0, -1, 0": 0x3F800000,
    "set.nan.u32.f32 %r0, 0f7FC00000, 1.0": 0xFFFFFFFF,
    "min.f32 %r0, 0f00000000, 0f80000000": 0x80000000,
    "max.f32 %r0, 0f80000000, 0f00000000": 0,
    "max.NaN.f32 %r1, 0f7FC00000, 1.0; testp.notanumber.f32 %q0, %r1; selp.u32 %r0, 1, 0, %q0": 1,
    "testp.subnormal.f32 %q0, 0f00000001; selp.u32 %r0, 1, 0, %q0": 1,
    "add.sat.f32 %r0, 0f7FC00000, 1.0": 0,
    "add.rp.f32 %r0, 1.0, 0f00000001": 0x3F800001,
    "add.rp.f32 %r1, 1.0, 1e-20; add.f32 %r0, 1.0, 1e-20": 0x3F800000,
    "sqrt.rp.f32 %r0, 2.0": 0x3FB504F4,
    "tanh.approx.f32 %r0, 100.0": 0x3F800000,
    "cvt.rm.f64.u64 %d0, 0; mov.b64 {_, %r0}, %d0": 0,
    "cvt.rn.relu.f16x2.f32 %r0, 1.0, -1.0": 0x3C000000,
    "cvt.rn.satfinite.f16x2.f32 %r0, 1e9, -1e9": 0x7BFFFBFF,
    "cvt.rzi.s8.f32 %r0, -300.0": 0xFFFFFF80,
    # Each is just above a tie, by less than a double can hold.
    "cvt.rn.bf16.s64 %h0, 0x1010000000000001; cvt.u32.u16 %r0, %h0": 0x5D81,
    "fma.rn.bf16x2 %r0, 0x3f88, 0x3f88, 0x0001": 0x3F91,
    "mov.u32 %r0, %lanemask_gt": 0xFFFFFFFE,
    "elect.sync %r1|%q0, 1; selp.u32 %r0, 5, 6, %q0": 5,
}


@pytest.mark.parametrize("code", RESULTS)
def test_instruction_gives_the_documented_bits(backend, code):
    assert hex(evaluate(backend, f"{code}; st.u32 [%p], %r0;")) == hex(RESULTS[code])


@pytest.mark.skipif(
    (platform.system(), platform.machine()) != ("Linux", "x86_64"), reason="needs x86-64 Linux"
)
def test_rounding_mode_of_the_host_program_does_not_leak_in(backend):
    libc, upwards = ctypes.CDLL(None), 0x800
    body = "ld.f32 %r0, [%p]; add.f32 %r0, %r0, 1.0; add.f32 %r0, %r0, 1e-20; st.f32 [%p], %r0;"
    libc.fesetround(upwards)
    try:
        assert evaluate(backend, body) == 0x3F800000
    finally:
        libc.fesetround(0)


def test_exit_in_a_callee_ends_only_that_thread(backend):
    leave = ".func leave(.reg .u32 t) { .reg .pred q; setp.lt.u32 q, t, 40; @q exit; bar.sync 0; }"
    body = "mov.u32 %r0, %tid.x; call leave, (%r0); red.add.u64 [%p], 1;"
    assert evaluate(backend, body, before=leave, threads=100) == 60


def test_lanes_that_rejoin_are_all_active(backend):
    body = """
        mov.u32 %r0, %tid.x; setp.lt.u32 %q0, %r0, 3;
        @%q0 activemask.b32 %r1;
        @%q0 st.volatile.u32 [%p], %r1;
        activemask.b32 %r2; st.u32 [%p+4], %r2;"""
    assert evaluate(backend, body, threads=20) == 0xFFFFF << 32 | 0b111


def test_text_with_crlf_comments_and_debug_lines_runs(backend):
    before = '.file 1 "caf\u00e9; {.cu"\r\n/* .entry k() { */'
    body = ".loc 1 2 3\r\n st.u64 [%p], 0b101U; // r\u00e9sultat; }\r\n"
    assert evaluate(backend, body, before=before) == 5

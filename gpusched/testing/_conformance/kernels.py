"""The suite's kernels. They are PTX, so that running the suite takes no compiler."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ... import Module

PTX = """\
.version 7.0
.target sm_52
.address_size 64

.visible .global .align 4 .u32 conformance_total[2] = {40, 0};

// target[i] = target[i] * 31 + source[i] + salt. No two of these commute.
.visible .entry conformance_mix(
    .param .u64 target, .param .u64 source, .param .u32 salt, .param .u32 n)
{
    .reg .pred %p;
    .reg .u32 %r<8>;
    .reg .u64 %a<3>;
    mov.u32 %r0, %ctaid.x;
    mov.u32 %r1, %ntid.x;
    mov.u32 %r2, %tid.x;
    mad.lo.u32 %r3, %r0, %r1, %r2;
    ld.param.u32 %r4, [n];
    setp.ge.u32 %p, %r3, %r4;
    @%p bra DONE;
    mul.wide.u32 %a0, %r3, 4;
    ld.param.u64 %a1, [target];
    ld.param.u64 %a2, [source];
    add.u64 %a1, %a1, %a0;
    add.u64 %a2, %a2, %a0;
    ld.global.u32 %r5, [%a1];
    ld.global.u32 %r6, [%a2];
    ld.param.u32 %r7, [salt];
    mad.lo.u32 %r5, %r5, 31, %r6;
    add.u32 %r5, %r5, %r7;
    st.global.u32 [%a1], %r5;
DONE:
    ret;
}

// Runs until the host sets flags[0], or for `ns`. flags[1] is 1 meanwhile, and 2 afterwards.
.visible .entry conformance_gate(.param .u64 flags, .param .u64 ns)
{
    .reg .pred %p;
    .reg .u32 %r;
    .reg .u64 %a, %now, %end;
    ld.param.u64 %a, [flags];
    ld.param.u64 %end, [ns];
    mov.u64 %now, %globaltimer;
    add.u64 %end, %end, %now;
    mov.u32 %r, 1;
    st.volatile.global.u32 [%a+4], %r;
    membar.sys;
AGAIN:
    ld.volatile.global.u32 %r, [%a];
    setp.ne.u32 %p, %r, 0;
    @%p bra DONE;
    mov.u64 %now, %globaltimer;
    setp.lt.u64 %p, %now, %end;
    @%p bra AGAIN;
DONE:
    mov.u32 %r, 2;
    st.volatile.global.u32 [%a+4], %r;
    ret;
}

// Writes each argument to a 64-bit word, and the struct to two.
.visible .entry conformance_echo(
    .param .u8 a, .param .u64 out, .param .u16 b, .param .f32 c, .param .u8 d, .param .f64 e,
    .param .align 8 .b8 f[16])
{
    .reg .u16 %h;
    .reg .f32 %s;
    .reg .f64 %d;
    .reg .u64 %a, %w;
    ld.param.u64 %a, [out];
    ld.param.u8 %h, [a];
    st.global.u8 [%a], %h;
    ld.param.u16 %h, [b];
    st.global.u16 [%a+8], %h;
    ld.param.f32 %s, [c];
    st.global.f32 [%a+16], %s;
    ld.param.u8 %h, [d];
    st.global.u8 [%a+24], %h;
    ld.param.f64 %d, [e];
    st.global.f64 [%a+32], %d;
    ld.param.u64 %w, [f];
    st.global.u64 [%a+40], %w;
    ld.param.u64 %w, [f+8];
    st.global.u64 [%a+48], %w;
    ret;
}

// Writes the grid, the block and the dynamic shared bytes, and counts its threads in out[7].
.visible .entry conformance_geometry(.param .u64 out)
{
    .reg .u32 %r;
    .reg .u64 %a;
    ld.param.u64 %a, [out];
    mov.u32 %r, %nctaid.x;
    st.global.u32 [%a], %r;
    mov.u32 %r, %nctaid.y;
    st.global.u32 [%a+4], %r;
    mov.u32 %r, %nctaid.z;
    st.global.u32 [%a+8], %r;
    mov.u32 %r, %ntid.x;
    st.global.u32 [%a+12], %r;
    mov.u32 %r, %ntid.y;
    st.global.u32 [%a+16], %r;
    mov.u32 %r, %ntid.z;
    st.global.u32 [%a+20], %r;
    mov.u32 %r, %dynamic_smem_size;
    st.global.u32 [%a+24], %r;
    atom.global.add.u32 %r, [%a+28], 1;
    ret;
}

.visible .entry conformance_count()
{
    .reg .u32 %r;
    atom.global.add.u32 %r, [conformance_total], 1;
    ret;
}

.visible .entry conformance_trap()
{
    trap;
}
"""

CLUSTER_PTX = """\
.version 7.8
.target sm_90
.address_size 64

.visible .entry conformance_cluster(.param .u64 out)
{
    .reg .u32 %r;
    .reg .u64 %a;
    ld.param.u64 %a, [out];
    mov.u32 %r, %cluster_nctarank;
    st.global.u32 [%a], %r;
    ret;
}
"""

BROKEN_PTX = PTX.replace("trap;", "{ trap ]")

LAYOUTS = {
    "mix": ((0, 8), (8, 8), (16, 4), (20, 4)),
    "gate": ((0, 8), (8, 8)),
    "echo": ((0, 1), (8, 8), (16, 2), (20, 4), (24, 1), (32, 8), (40, 16)),
    "geometry": ((0, 8),),
    "count": (),
    "trap": (),
}

MODULE = Module.from_ptx(PTX)
MIX = MODULE.kernel(
    "conformance_mix", signature="unsigned* target, const unsigned* source, unsigned salt, int n"
)
GATE = MODULE.kernel(
    "conformance_gate", signature="unsigned long long flags, unsigned long long ns"
).with_defaults(block=1)
TRAP = MODULE.kernel("conformance_trap").with_defaults(block=1)
CLUSTER = Module.from_ptx(CLUSTER_PTX).kernel("conformance_cluster", signature="unsigned* out")


def mixed(target: NDArray[Any], source: NDArray[Any], salt: int) -> NDArray[Any]:
    """What `conformance_mix` leaves in `target`."""
    return np.asarray(target * np.uint32(31) + source + np.uint32(salt))

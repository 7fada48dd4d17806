"""Damaged input gives a sound result or an error of ours, and no input can stall a parser."""

import random
from pathlib import Path

import pytest

from compile.samples import FILL_PTX, H100, MIXED
from compile.test_logs import PTXAS
from gpusched import CompileError
from gpusched._compile import build, cache, parse_log
from gpusched._compile.logs import parse_usage
from gpusched._compile.mangling import source_name
from gpusched._describe import includes
from gpusched._describe.cubin import parse_cubin
from gpusched._describe.kernel import Module
from gpusched._describe.ptx import parse_ptx

ROUNDS = 2000


def mutations(sample, *, resize=True):
    rng = random.Random(20)
    for _ in range(ROUNDS):
        data = bytearray(sample)
        for _ in range(rng.randint(1, 4)):
            at, source = rng.randrange(len(data) + 1), rng.randrange(len(sample))
            piece = rng.choice(
                [rng.randbytes(1), b"\xff" * 8, b"0", b"9" * 30, sample[source : source + 12]]
            )
            data[at : at + (rng.randrange(12) if resize else len(piece))] = piece
        yield bytes(data)


def outcomes(parse, inputs):
    """How many inputs were read and how many refused, checking the layout of those read."""
    read = refused = 0
    for data in inputs:
        try:
            kernels = parse(data).kernels
        except CompileError:
            refused += 1
            continue
        read += 1
        for kernel in kernels.values():
            end = 0
            for parameter in kernel.parameters:
                assert parameter.offset >= end
                assert parameter.type.alignment > 0
                end = parameter.offset + parameter.type.size
    return read, refused


def test_damaged_ptx():
    sample = FILL_PTX.replace(".param .u64", ".param .align 8 .b8 s[12], .param .u64 .ptr .align 4")
    texts = (data.decode("latin-1") for data in mutations(sample.encode()))
    assert min(outcomes(parse_ptx, texts)) > ROUNDS // 10


def test_damaged_cubins(nvrtc):
    cubin = build(Module(MIXED), H100, []).image.code
    assert min(outcomes(parse_cubin, mutations(cubin, resize=False))) > ROUNDS // 10


def test_damaged_logs():
    sample = f"k.cu(3): warning #177-D: x\nptxas ptx input, line 5; error   : y\n{PTXAS}".encode()
    for data in mutations(sample):
        text = data.decode("latin-1")
        assert {found.severity for found in parse_log(text)} <= {"error", "warning", "info"}
        assert all(usage.registers >= 0 for usage in parse_usage(text).values())


def test_damaged_symbols():
    for data in mutations(b"_ZN2ns1kIPKNS_1AINS1_IiEEEEJLin3ELb1EEPA4_fPFivESt4byteEEvv"):
        assert source_name(data.decode("latin-1"))


def test_damaged_cache_entries():
    output = cache.Output("log", {"k": "_Z1kv"}, b"ptx", b"cubin")
    entry = cache.encode("key", output)
    for data in [*mutations(entry), *(entry[:length] for length in range(len(entry) + 1))]:
        assert cache.decode("key", data) == (output if data == entry else None)


# A parser that is quadratic in any of these would run into the suite's timeout.
@pytest.mark.parametrize(
    "piece",
    ["/*", '"', " ", ".entry k(", ".entry k ", ".global ", ".global .b8 x ", ".version 8.0 ", "(1"],
)
def test_endless_repetition(piece):
    text = piece * (300_000 // len(piece))
    assert sum(outcomes(parse_ptx, [text, FILL_PTX + text, f"{FILL_PTX}.entry k({text}){{}}"])) == 3
    assert parse_log(f"ptxas {text}") == ()
    assert parse_usage(f"ptxas info {text}") == {}
    assert includes.scan(f"#{text}".encode(), Path(), []) == includes.Headers()


def test_symbols_that_nest_or_double_without_end_stay_as_they_are():
    deep = "_Z1kI" + "P" * 5000 + "iE"
    doubling = "_Z1kI1AIiE" + "".join(
        f"S0_IS{n}_S{n}_E" for n in "123456789ABCDEFGHIJKLMNOPQRSTUVW"
    )
    assert (source_name(deep), source_name(doubling + "E")) == (deep, doubling + "E")

"""The format's corners, on cubins made here. tests/compile reads the compiler's own."""

import struct

import pytest

from gpusched import CompileError
from gpusched._describe.cubin import parse_cubin


def record(attribute, value):
    return struct.pack("<BBH", 4, attribute, len(value)) + value


def parameter(position, offset, size):
    return record(0x17, struct.pack("<4xHHI", position, offset, size << 18 | 0x1F000))


def cubin(info=b"", *, abi=8, flags=90 << 8, machine=190):
    """An ELF file with one kernel, `k`, whose .nv.info section is `info`."""
    names = b"\0k\0.nv.info.k\0"
    symbols = struct.pack("<IBBH16x", 1, 0x12, 0x10, 3)
    body, table = b"", bytes(64)
    for name_at, kind, data in (0, 3, names), (0, 2, symbols), (3, 0x70000000, info):
        table += struct.pack("<II16xQQI20x", name_at, kind, 64 + len(body), len(data), 1)
        body += data
    fields = abi, machine, 0, 64 + len(body), flags, 0, 0, 64, 4, 1
    return b"\x7fELF\x02\x01" + struct.pack("<2xB9xH12xQQI2xHHHHH", *fields) + body + table


def test_parameters_and_limits_are_read():
    info = (
        parameter(1, 8, 12)
        + struct.pack("<BBH", 3, 0x1B, 255)
        + parameter(0, 0, 1)
        + record(0x10, struct.pack("<III", 64, 2, 1))
        + record(0x3F, struct.pack("<I", 4))
    )
    kernel = parse_cubin(cubin(info)).kernels["k"]
    assert [(found.offset, found.type.size) for found in kernel.parameters] == [(0, 1), (8, 12)]
    assert (kernel.required_block, kernel.max_cluster_rank) == ((64, 2, 1), 4)


@pytest.mark.parametrize(("abi", "flags", "expected"), [(7, 0x560556, 86), (8, 0x6007802, 120)])
def test_the_architecture_is_read_in_both_formats(abi, flags, expected):
    assert parse_cubin(cubin(abi=abi, flags=flags)).architecture == expected


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        (b"", "truncated: it has 0 bytes"),
        (cubin()[:-1], "truncated"),
        (b".version 8.0", "not a cubin: it starts with b'.version'"),
        (cubin(machine=62), "not 64-bit code for an NVIDIA GPU"),
        (cubin(parameter(1, 0, 4)), "corrupt"),
        (cubin(parameter(0, 0, 8) + parameter(1, 4, 4)), "corrupt"),
        (cubin(parameter(0, 0, 8)[:-2]), "corrupt"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_each_fault_has_its_own_message(data, expected):
    with pytest.raises(CompileError, match=expected):
        parse_cubin(data)

from dataclasses import replace

import pytest

from gpusched import CompileError
from gpusched._describe.parameters import Kind
from gpusched._describe.ptx import cuda_version_for, parse_ptx, ptx_header
from guard.verdicts import H100

HEADER = ".version 8.0\n.target sm_90a, debug\n.address_size 64\n"


def kernel(parameters="", directives="", base=0):
    return parse_ptx(f"{HEADER}.visible .entry k({parameters}) {directives} {{}}", base).kernels[
        "k"
    ]


def test_the_header_is_read():
    ptx = parse_ptx(f"// made by hand\n{HEADER}")
    assert (ptx.version, ptx.target, ptx.target_suffix, ptx.kernels) == ((8, 0), 90, "a", {})


@pytest.mark.parametrize(
    ("declared", "kind", "size", "alignment"),
    [
        (".u8 x", Kind.INTEGER_BITS, 1, 1),
        (".s16 x", Kind.INTEGER_BITS, 2, 2),
        (".u64 %x", Kind.INTEGER_BITS, 8, 8),
        (".f32 x", Kind.FLOAT, 4, 4),
        (".f64 x", Kind.FLOAT, 8, 8),
        (".b32 x", Kind.BITS, 4, 4),
        (".align 16 .b8 x[0x30]", Kind.BITS, 48, 16),
        (".f32 x [010]", Kind.BITS, 32, 4),
        (".u64 .ptr .global .align 1 x", Kind.POINTER, 8, 8),
        (".u64 .ptr.global.align 256 x", Kind.POINTER, 8, 8),
        (".surfref x", Kind.BITS, 8, 8),
    ],
)
def test_a_parameter_has_the_type_that_ptx_states(declared, kind, size, alignment):
    _, parameter = kernel(f".param .u8 first, .param {declared}").parameters
    ctype = parameter.type
    assert (ctype.kind, ctype.size, parameter.offset) == (kind, size, alignment)
    assert (ctype.pointee and ctype.pointee.kind) == (Kind.VOID if kind is Kind.POINTER else None)


def test_alignment_counts_from_the_start_of_the_constant_bank():
    parameters = kernel(".param .u8 c, .param .align 64 .b8 map[128]", base=0x210).parameters
    assert [parameter.offset for parameter in parameters] == [0, 0x30]


@pytest.mark.parametrize(
    ("directives", "block", "rank"),
    [
        (".maxntid 256, 1, 1", None, None),
        (".reqntid 128", (128, 1, 1), None),
        ('.pragma "nounroll"; .reqntid 8,4 , 2\n.maxclusterrank 4', (8, 4, 2), 4),
        ("// .reqntid 64\n", None, None),
    ],
)
def test_directives_are_read(directives, block, rank):
    declared = kernel(directives=directives)
    assert (declared.required_block, declared.max_cluster_rank) == (block, rank)


def test_only_defined_entries_are_kernels():
    ptx = parse_ptx(f"""{HEADER}
    .file 1 "/a//.entry in_string() {{"
    /* .entry in_comment() {{}} */
    .extern .entry declared(.param .u32 x);
    .func helper(.param .u32 x) {{ ret; }}
    .entry bare {{ ret; }}
    .weak .entry real(.param .u32 /* a, b) */ x) {{ ret; }}""")
    assert {name: len(found.parameters) for name, found in ptx.kernels.items()} == {
        "bare": 0,
        "real": 1,
    }


def test_variables_are_told_from_instructions():
    ptx = parse_ptx(f"""{HEADER}
    .visible .const .align 4 .b8 weights[12] = {{1, 2}};
    .global .attribute(.managed) .align 4 .u32 managed;
    .global .u32 a, b[2];
    .shared .b8 tile[4];
    .entry k(.param .u64 .ptr .global .align 4 p) {{
        ld.global.u32 %r1, [a];
        cvta.to.global.u64 %rd1, %rd2;
        ld.const.u32 %r2, [weights];
    }}""")
    assert ptx.variables == ("weights", "managed", "a", "b")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", "line 1: PTX must begin with .version"),
        (f"{HEADER}.entry k(.param .u32 a .param .u32 b) {{}}", "line 4: k has a parameter"),
        (f"{HEADER}/*\n*/.entry k(.param .u32 a", "line 5: k has no body"),
    ],
)
def test_unreadable_ptx_is_refused_with_its_line(text, expected):
    with pytest.raises(CompileError, match=expected):
        parse_ptx(text)


@pytest.mark.parametrize(
    ("ptx", "cuda"),
    [((7, 8), 11080), ((8, 0), 12000), ((8, 5), 12050), ((8, 8), 12090), ((9, 0), 13000)],
)
def test_each_ptx_version_has_its_cuda_version(ptx, cuda):
    assert cuda_version_for(ptx) == cuda


@pytest.mark.parametrize(
    ("capability", "version", "target"),
    [((7, 5), (8, 0), 75), ((8, 7), (8, 0), 86), ((10, 3), (8, 6), 100), ((30, 0), (8, 7), 120)],
)
def test_a_header_suits_the_device_and_its_oldest_driver(capability, version, target):
    ptx = parse_ptx(ptx_header(replace(H100, compute_capability=capability)))
    assert (ptx.version, ptx.target) == (version, target)

import random

import pytest

from gpusched import ValidationCode, ValidationError
from gpusched._describe.parameters import CType, Kind, Parameter
from gpusched._describe.signature import MAX_LENGTH, parse_signature, reconcile


def refusal(call, *args):
    with pytest.raises(ValidationError) as caught:
        call(*args)
    assert caught.value.code is ValidationCode.SIGNATURE
    return str(caught.value)


def test_a_signature_gives_names_types_offsets_and_extents():
    a, flag, y, m, k = parse_signature(
        "const float a[m*k], bool, double* __restrict__ y, int m, size_t k"
    )
    assert [p.offset for p in (a, flag, y, m, k)] == [0, 8, 16, 24, 32]
    assert [p.name for p in (a, flag, y, m, k)] == ["a", None, "y", "m", "k"]
    assert (a.type.name, a.type.pointee.const, a.extent) == ("const float*", True, "m*k")
    assert (y.type.name, y.type.pointee.const, y.extent) == ("double*", False, None)


@pytest.mark.parametrize(
    ("text", "kind", "size", "alignment", "lanes"),
    [
        ("unsigned", Kind.UINT, 4, 4, 1),
        ("long unsigned long int n", Kind.UINT, 8, 8, 1),
        ("signed short int", Kind.INT, 2, 2, 1),
        ("char", Kind.CHAR, 1, 1, 1),
        ("char signed c", Kind.INT, 1, 1, 1),
        ("unsigned const char", Kind.UINT, 1, 1, 1),
        ("cuda::std::int16_t", Kind.INT, 2, 2, 1),
        ("::std::size_t n", Kind.UINT, 8, 8, 1),
        ("__half h", Kind.FLOAT, 2, 2, 1),
        ("__nv_bfloat162", Kind.BFLOAT, 4, 4, 2),
        ("cuda::std::complex< double > z", Kind.COMPLEX, 16, 16, 1),
        ("const __grid_constant__ float3 v", Kind.FLOAT, 12, 4, 3),
        ("uchar4", Kind.UINT, 4, 4, 4),
        ("double4", Kind.FLOAT, 32, 16, 4),
        ("double4_32a", Kind.FLOAT, 32, 32, 4),
    ],
)
def test_c_spellings_of_a_type_are_understood(text, kind, size, alignment, lanes):
    (parameter,) = parse_signature(text)
    ctype = parameter.type
    assert (ctype.kind, ctype.size, ctype.alignment, ctype.lanes) == (kind, size, alignment, lanes)


@pytest.mark.parametrize(
    ("text", "const"),
    [
        ("const float* x", True),
        ("float const *x", True),
        ("float* const x", False),
        ("const float** x", False),
        ("float* const* x", True),
        ("const float x[]", True),
    ],
)
def test_const_belongs_to_what_it_qualifies(text, const):
    assert parse_signature(text)[0].type.pointee.const is const


def test_several_bounds_multiply():
    assert parse_signature("float a[n][n + 1][2], int n")[0].extent == "n*(n + 1)*2"
    assert parse_signature("float a[][4]")[0].extent is None


@pytest.mark.parametrize("text", ["", " ", "void", "()", "(void)", "// none"])
def test_an_empty_list_has_no_parameters(text):
    assert parse_signature(text) == ()


def test_a_list_pasted_from_a_saved_file_reads_like_a_clean_one():
    pasted = "\ufeff(const float* größe, // é, [\r\n\tint /* a, b */ n)\r\n"
    assert parse_signature(pasted) == parse_signature("const float* größe, int n")


def test_unknown_types_are_left_open():
    pair, rows = parse_signature("ns::Pair<int, Box<float>> p, const struct Row* rows")
    assert (pair.type.name, pair.type.size) == ("ns::Pair<int, Box<float>>", 0)
    assert (rows.type.pointee.kind, rows.type.pointee.const) == (Kind.VOID, True)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("int a,", "has no type"),
        ("int a, float a", "names `a` 2 times"),
        ("int a int b", "unexpected 'int'"),
        ("float& x", "no references"),
        ("int n = 3", "default values"),
        ("float f(float)", "function pointer"),
        ("__global__ void k(int n)", "unexpected"),
        ("void x", "`void\\*`"),
        ("long double x", "CUDA lacks"),
        ("signed unsigned x", "CUDA lacks"),
        ("float x[n", "closing `]`"),
        ("int x>", "unmatched"),
        ("int x /* oops", "comment open"),
        ("float x[n]", "not an integer parameter"),
        ("float x[n], float n", "not an integer parameter"),
        ("float x[n], int* n", "not an integer parameter"),
        ("float x[n], int2 n", "not an integer parameter"),
        ("int\0 n", "unexpected"),
        (["int"], "is a string"),
        pytest.param("int," * MAX_LENGTH, "exceeds the limit", id="long"),
        pytest.param("A" + "<B" * 5000 + ">" * 5000, "nests more than 32", id="deep"),
        pytest.param("int" + "*" * 5000, "more than 32 stars", id="stars"),
    ],
)
def test_a_malformed_signature_is_refused_with_its_cause(text, words):
    with pytest.raises(ValidationError, match=words) as caught:
        parse_signature(text)
    assert caught.value.code is ValidationCode.SIGNATURE


def test_any_text_is_parsed_or_refused():
    pieces = [
        *("const", "unsigned", "long", "int", "float", "void", "half2", "T", "n", "x", "struct"),
        *("*", "[", "]", "[n]", "[]", "(", ")", "<", ">", "::", ",", ",", "/*", "*/", "//", "\n"),
        *("int n,", "float* y,", "+", "7", "0x", "é", "²", "\0", "\ud800", "&"),
    ]
    rng = random.Random(0)
    parsed = 0
    for _ in range(20_000):
        text = rng.choice(["", " "]).join(rng.choices(pieces, k=rng.randint(1, 7)))
        try:
            parameters = parse_signature(text)
        except ValidationError as error:
            assert error.code is ValidationCode.SIGNATURE
        else:
            parsed += 1
            assert all(p.offset % p.type.alignment == 0 for p in parameters)
    assert parsed > 500


def from_image(*types):
    """Parameters 32 bytes apart, which no C layout of these types would give."""
    return tuple(
        Parameter(CType(f"{size}-byte {kind}", kind, size, 1), 32 * index)
        for index, (kind, size) in enumerate(types)
    )


def test_a_signature_gives_types_and_the_image_gives_offsets():
    found = from_image((Kind.INTEGER_BITS, 8), (Kind.BITS, 4), (Kind.FLOAT, 4))
    parameters, unchecked = reconcile("k", parse_signature("const half x[n], int n, float"), found)
    assert [p.type.name for p in parameters] == ["const half*", "int", "float"]
    assert [p.offset for p in parameters] == [0, 32, 64]
    assert (parameters[0].extent, unchecked) == ("n", ())


def test_an_unknown_type_takes_its_size_from_the_image():
    (parameter,), unchecked = reconcile("k", parse_signature("Args a"), from_image((Kind.BITS, 24)))
    assert (parameter.type.name, parameter.type.size) == ("Args", 24)
    assert unchecked == ("argument 1 (a): its type; only its size, 24 bytes, is known",)


def test_without_a_signature_the_gaps_are_listed():
    found = from_image((Kind.INTEGER_BITS, 8), (Kind.FLOAT, 4), (Kind.INTEGER_BITS, 4))
    assert reconcile("k", None, found) == (
        found,
        (
            "argument 1: whether it is an integer or a pointer, and to what",
            "argument 3: whether it is signed",
        ),
    )


@pytest.mark.parametrize(
    ("declared", "found"),
    [
        ("int", (Kind.BITS, 8)),
        ("float*", (Kind.BITS, 4)),
        ("float", (Kind.INTEGER_BITS, 4)),
        ("int", (Kind.FLOAT, 4)),
        ("float*", (Kind.FLOAT, 8)),
        ("int", (Kind.STRUCT, 4)),
        ("int, int", (Kind.BITS, 4)),
    ],
)
def test_a_signature_that_contradicts_the_image_is_refused(declared, found):
    assert refusal(reconcile, "k", parse_signature(declared), from_image(found)).startswith("k: ")


@pytest.mark.parametrize(
    ("declared", "compiled"),
    [
        ("int* x", "float*"),
        ("unsigned n", "int"),
        ("float4* x", "float*"),
        ("half* x", "nv_bfloat16*"),
        ("size_t x", "float*"),
        ("const float* x", "float*"),
        ("void x[4]", "float*"),
    ],
)
def test_a_signature_that_contradicts_the_compiler_is_refused(declared, compiled):
    message = refusal(reconcile, "k", parse_signature(declared), parse_signature(compiled))
    assert f"the kernel takes `{compiled}`" in message


@pytest.mark.parametrize(
    ("declared", "compiled"),
    [
        ("float x[4]", "const float*"),
        ("real x[4]", "double*"),
        ("void* x", "float*"),
        ("cuComplex* x", "float2*"),
        ("index_t x", "long long"),
    ],
)
def test_a_vaguer_signature_loses_nothing_that_the_compiler_knew(declared, compiled):
    (ours,), found = parse_signature(declared), parse_signature(compiled)
    assert reconcile("k", (ours,), found)[0] == (Parameter(found[0].type, 0, "x", ours.extent),)


def test_an_extent_may_name_a_typedef_only_if_it_proves_to_be_an_integer():
    declared = parse_signature("float x[n], count_t n")
    assert reconcile("k", declared, parse_signature("float*, int"))[0][0].extent == "n"
    message = refusal(reconcile, "k", declared, parse_signature("float*, float"))
    assert "`n`, which is not an integer" in message

import pytest

from compile.samples import CPU, H100, MIXED, SAXPY, entry_of, layout
from gpusched import CompileError
from gpusched._compile import Target, build
from gpusched._compile.mangling import source_name
from gpusched._describe.kernel import Module
from gpusched._describe.parameters import Kind

pytestmark = pytest.mark.usefixtures("nvrtc")

DECLARATIONS = """
#include <cuda_fp16.h>
#include <cuda_bf16.h>
#include <cuComplex.h>
#include <cuda/std/complex>
#include <cuda/std/cstddef>
namespace ns {
enum class Mode : unsigned short { fast };
struct Particle { float mass; char tag; };
template <class T, int N> struct Array { T items[N]; };
struct float4 { char impostor; };
}
union Word { int i; float f; };
"""

# As written: as named, kind, size, alignment, lanes
TYPES = {
    "bool": ("bool", Kind.BOOL, 1, 1, 1),
    "char": ("char", Kind.CHAR, 1, 1, 1),
    "signed char": ("signed char", Kind.INT, 1, 1, 1),
    "unsigned char": ("unsigned char", Kind.UINT, 1, 1, 1),
    "short": ("short", Kind.INT, 2, 2, 1),
    "unsigned short": ("unsigned short", Kind.UINT, 2, 2, 1),
    "int": ("int", Kind.INT, 4, 4, 1),
    "unsigned": ("unsigned int", Kind.UINT, 4, 4, 1),
    "long": ("long", Kind.INT, 8, 8, 1),
    "size_t": ("unsigned long", Kind.UINT, 8, 8, 1),
    "long long": ("long long", Kind.INT, 8, 8, 1),
    "unsigned long long": ("unsigned long long", Kind.UINT, 8, 8, 1),
    "float": ("float", Kind.FLOAT, 4, 4, 1),
    "double": ("double", Kind.FLOAT, 8, 8, 1),
    "half": ("__half", Kind.FLOAT, 2, 2, 1),
    "half2": ("__half2", Kind.FLOAT, 4, 4, 2),
    "nv_bfloat16": ("__nv_bfloat16", Kind.BFLOAT, 2, 2, 1),
    "cuComplex": ("float2", Kind.FLOAT, 8, 8, 2),
    "cuda::std::complex<float>": ("cuda::std::complex<float>", Kind.COMPLEX, 8, 8, 1),
    "cuda::std::complex<double>": ("cuda::std::complex<double>", Kind.COMPLEX, 16, 16, 1),
    "cuda::std::byte": ("cuda::std::byte", Kind.CHAR, 1, 1, 1),
    "uchar4": ("uchar4", Kind.UINT, 4, 4, 4),
    "int2": ("int2", Kind.INT, 8, 8, 2),
    "float3": ("float3", Kind.FLOAT, 12, 4, 3),
    "dim3": ("dim3", Kind.UINT, 12, 4, 3),
    "ns::Mode": ("ns::Mode", Kind.UINT, 2, 2, 1),
    "ns::Particle": ("ns::Particle", Kind.STRUCT, 8, 4, 1),
    "ns::Array<ns::Particle, 3>": ("ns::Array<ns::Particle, 3>", Kind.STRUCT, 24, 4, 1),
    "ns::float4": ("ns::float4", Kind.STRUCT, 1, 1, 1),
    "Word": ("Word", Kind.STRUCT, 4, 4, 1),
}


def facts(ctype):
    return ctype.name, ctype.kind, ctype.size, ctype.alignment, ctype.lanes


def types_of(parameters, before="", **keywords):
    entry = entry_of(f"{before}\n__global__ void k({parameters}) {{}}", **keywords)
    return [parameter.type for parameter in entry.parameters]


def test_every_type_is_described_by_value_and_behind_a_pointer():
    listed = ", ".join(f"{written}, const {written}*" for written in TYPES)
    types = types_of(listed, DECLARATIONS)

    assert [facts(ctype) for ctype in types[::2]] == list(TYPES.values())
    for pointer, (name, *rest) in zip(types[1::2], TYPES.values(), strict=True):
        assert facts(pointer) == (f"const {name}*", Kind.POINTER, 8, 8, 1)
        assert facts(pointer.pointee) == (f"const {name}", *rest)
        assert pointer.pointee.const


@pytest.mark.parametrize(
    ("written", "name", "kind", "const"),
    [
        ("float* __restrict__", "float*", Kind.FLOAT, False),
        ("float* const", "float*", Kind.FLOAT, False),
        ("const float x[]", "const float*", Kind.FLOAT, True),
        ("const float x[][4]", "const float (*)[4]", Kind.FLOAT, True),
        ("const volatile int*", "const volatile int*", Kind.INT, True),
        ("const void*", "const void*", Kind.VOID, True),
        ("struct Opaque*", "Opaque*", Kind.VOID, False),
        ("const float**", "const float**", Kind.POINTER, False),
        ("float* const __restrict__*", "float* const*", Kind.POINTER, True),
        ("int (*)(int)", "function*", Kind.FUNCTION, False),
    ],
)
def test_a_pointer_tells_what_it_points_to(written, name, kind, const):
    (pointer,) = types_of(written)
    assert (pointer.name, pointer.pointee.kind, pointer.pointee.const) == (name, kind, const)


def test_a_type_whose_name_cannot_be_read_keeps_its_shape():
    source = "struct S { int m; }; template <int S::*> struct Odd { double d; };"
    odd, pointer = types_of("Odd<&S::m>, const float*", source)
    assert (odd.kind, odd.size) == (Kind.STRUCT, 8)
    assert (pointer.pointee.kind, pointer.pointee.size, pointer.pointee.const) == (
        Kind.FLOAT,
        4,
        True,
    )


def test_a_reference_is_refused():
    with pytest.raises(CompileError, match=r"k: parameter 2 is a reference \(`const int&`\)"):
        types_of("float*, const int&")


def test_a_kernel_may_have_no_parameters():
    assert types_of("") == []


@pytest.mark.parametrize("capability", [(7, 5), (8, 0), (9, 0), (10, 0), (12, 0)])
def test_ptx_and_cubin_agree_on_the_place_of_an_overaligned_struct(capability):
    module = Module(
        "struct alignas(128) Map { char c[128]; }; __global__ void k(char, Map, int) {}"
    )
    gpu = Target(capability, None, cubin=True)
    ptx = build(module, Target(capability, None, cubin=False), []).image.code

    from_cubin = build(module, gpu, ["k"]).entries["k"]
    from_ptx = build(Module.from_ptx(ptx), gpu, ["k"]).entries["k"]
    assert layout(from_ptx) == layout(from_cubin)


def test_parameters_beyond_4_kib_are_placed():
    entry = entry_of("struct Big { char c[20000]; }; __global__ void k(int, Big, int*) {}")
    assert layout(entry) == [(0, 4), (4, 20000), (20008, 8)]


@pytest.mark.parametrize("target", [H100, CPU])
def test_reflection_leaves_nothing_in_the_image_or_the_log(target):
    bare = build(Module(MIXED), target, [])
    reflected = build(Module(MIXED), target, ["bounded", "ns::plain"])
    assert reflected.variable_symbols == bare.variable_symbols
    assert reflected.image == bare.image
    assert "gpusched" not in reflected.log


@pytest.mark.parametrize(
    ("before", "options"),
    [
        ("#define T 1\n#define value 2\n#define type 3\n#define N 4\n#define struct union", []),
        ("#define int short\n#define sizeof(x) 0\n#undef int", ["-DN=2", "-Dprobe=3"]),
        ("namespace a { struct __half; int probe(); } using namespace a;", ["-default-device"]),
        ("#pragma pack(1)", []),
        ("", ["-std=c++11"]),
        ("", ["-std=c++20"]),
        ("", ["-G"]),
        ("", ["--use_fast_math", "-lineinfo"]),
    ],
)
def test_reflection_withstands_macros_and_options(before, options):
    built = build(Module(before + SAXPY, options=options), H100, ["saxpy"])
    names = [parameter.type.name for parameter in built.entries["saxpy"].parameters]
    assert names == ["float", "const float*", "float*", "int"]
    assert {diagnostic.severity for diagnostic in built.diagnostics} == {"info"}


def test_cpp03_has_the_types_that_its_ptx_tells():
    entry = entry_of(SAXPY, "saxpy", options=["-std=c++03"])
    assert layout(entry) == [(0, 4), (8, 8), (16, 8), (24, 4)]
    assert entry.parameters[0].type.kind is Kind.FLOAT


@pytest.mark.parametrize(
    "name",
    ["k<float, 3, true>", "k<const ns::A<int>*, -1, false>", "k<ns::A<ns::A<char>>, 0, true>"],
)
def test_a_symbol_reads_back_as_the_name_that_was_asked_for(name):
    source = """
    namespace ns { template <class> struct A {}; }
    template <class T, int N, bool B> __global__ void k() {}"""
    assert source_name(entry_of(source, name).symbol) == name


@pytest.mark.parametrize("compiler", ["nvrtc", "nvcc"])
def test_both_compilers_give_an_enum_the_same_sign(request, compiler):
    request.getfixturevalue(compiler)
    before = "enum A { a }; enum B : unsigned { b }; enum C : unsigned char { c }; enum class D {};"
    types = types_of("A, B, C, D", before, compiler=compiler)
    assert [ctype.kind for ctype in types] == [Kind.INT, Kind.UINT, Kind.UINT, Kind.INT]

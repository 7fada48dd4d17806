"""The C library's headers and names under NVRTC, which needs no host compiler for them."""

import math

import pytest

from compile.samples import CPU, H100, entry_of, write
from gpusched import Module
from gpusched._compile import build, c_library

pytestmark = pytest.mark.usefixtures("nvrtc")

INCLUDES = "".join(f"#include <{name}>\n" for name in [*c_library.HEADERS, "cuda.h"])


def holds(*conditions, prelude="", options=()):
    asserted = "".join(f'static_assert({condition}, "");\n' for condition in conditions)
    module = Module(f"{prelude}\n{asserted}", compiler="nvrtc", options=options)
    built = build(module, H100, [])
    return [found for found in built.diagnostics if found.severity == "warning"] == []


@pytest.mark.parametrize("libraries_first", [True, False])
def test_every_header_goes_with_the_others_and_with_the_toolkits(libraries_first):
    libraries = "#include <cuda_fp16.h>\n#include <cooperative_groups.h>\n"
    assert holds(
        "UINT32_MAX == 4294967295u && INT_MIN < 0 && DBL_EPSILON > 0 && EXIT_FAILURE",
        "sizeof(std::uint16_t) == 2 && sizeof(std::size_t) == 8 && sizeof(PRId64) == 4",
        "sizeof(std::exp(1.f)) == 4 && sizeof(CUdeviceptr) == 8 && CUDA_VERSION >= 12000",
        prelude=libraries + INCLUDES if libraries_first else INCLUDES + libraries,
    )


def test_the_headers_serve_earlier_standards():
    assert holds("sizeof(uint64_t) == 8", prelude=INCLUDES, options=["-std=c++11"])


def test_names_that_nvcc_knows_need_no_include():
    constants = {
        "M_E": math.e,
        "M_LOG2E": 1 / math.log(2),
        "M_LOG10E": math.log10(math.e),
        "M_LN2": math.log(2),
        "M_LN10": math.log(10),
        "M_PI": math.pi,
        "M_PI_2": math.pi / 2,
        "M_PI_4": math.pi / 4,
        "M_1_PI": 1 / math.pi,
        "M_2_PI": 2 / math.pi,
        "M_2_SQRTPI": 2 / math.sqrt(math.pi),
        "M_SQRT2": math.sqrt(2),
        "M_SQRT1_2": math.sqrt(0.5),
    }
    assert holds(
        *(f"{name} == {value!r}" for name, value in constants.items()),
        "INFINITY > FLT_MAX && HUGE_VAL > DBL_MAX && sizeof(NAN) == 4 && INT_MAX == 2147483647",
        "sizeof(std::sqrt(1.f)) == 4 && sizeof(std::size_t) == 8 && sizeof(std::uint16_t) == 2",
        "int8_t(-1) < 0 && uint(-1) > 0 && sizeof(ushort) == 2 && sizeof(int64_t) == 8",
    )


def test_a_source_keeps_its_own_definitions_beside_those_that_are_supplied():
    own = "typedef unsigned char uint;\ntypedef long int64_t;\nconstexpr float M_PI = 3;"
    assert holds("sizeof(uint) == 1 && M_PI == 3 && sizeof(int64_t) == 8", prelude=own)
    assert holds("sizeof(uint) == 1 && M_PI < INFINITY", prelude=f"#include <stdio.h>\n{own}")


def test_a_source_that_asks_whether_there_are_headers_gets_the_answer_that_nvrtc_gives():
    assert holds(
        "N == 2", prelude="#if __has_include(<math.h>)\n#define N 1\n#else\n#define N 2\n#endif"
    )


def test_the_users_own_header_of_the_same_name_wins(tmp_path):
    source = '#include <stdio.h>\n#include "math.h"\n__global__ void k(real) {}'
    file, _ = write(tmp_path, {"k.cu": source, "math.h": "typedef short real;"})
    built = build(Module.from_file(file, compiler="nvrtc"), CPU, ["k"])
    assert built.entries["k"].parameters[0].type.size == 2


def test_a_kernels_name_may_use_a_supplied_type():
    source = "template <class T> __global__ void k(T*) {}"
    entry = entry_of(source, "k<uint8_t>", compiler="nvrtc")
    assert entry.parameters[0].type.name == "unsigned char*"

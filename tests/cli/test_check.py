import codecs
import json
import os
from pathlib import Path

import pytest

import gpusched
from compile.samples import require_device_runtime, require_nvcc
from gpusched._compile import Target, build

RECORDED = Path(__file__).parents[1] / "data" / "launch-verdicts"

SOURCE = """// Flou gaussien, écrit à la main
#ifndef TILE
#define TILE 256
#endif
namespace image {
__global__ void __launch_bounds__(512) blur(const float* in, float* out, int n) {
    __shared__ float tile[TILE];
    tile[threadIdx.x] = in[n];
    __syncthreads();
    out[threadIdx.x] = tile[n];
}
}
extern "C" __global__ void fill(unsigned char* out, double value) { out[threadIdx.x] = value; }
template <class T> __global__ void scale(T* x, T a) { x[threadIdx.x] *= a; }
"""


@pytest.fixture
def check(gpusched_command, tmp_path):
    def check(*arguments, code=SOURCE, name="kernels.cu"):
        file = tmp_path / name
        file.write_bytes(code.encode() if isinstance(code, str) else code)
        return gpusched_command("check", file, *arguments)

    return check


def kernels_in(result):
    return {kernel["name"]: kernel for kernel in result.json()["kernels"]}


def compiled(source, form, capability=(9, 0)):
    target = Target(capability, None, cubin=form == "cubin")
    return build(gpusched.Module(source), target, []).image.code


def recorded(name):
    return json.loads((RECORDED / "kernels.json").read_text())[name]


def test_every_kernel_is_described_and_a_template_is_said_to_be_left_out(check):
    result = check("--json")
    kernels = kernels_in(result)
    assert (result.status, list(kernels)) == (0, ["fill", "image::blur"])
    assert result.json()["unchecked_templates"] == ["scale"]
    assert kernels["fill"]["parameters"] == ["unsigned char*", "double"]

    blur = kernels["image::blur"]
    assert blur["parameters"] == ["const float*", "float*", "int"]
    assert (blur["static_shared_bytes"], blur["max_threads_per_block"]) == (1024, 512)
    assert (blur["occupancy"]["fraction"], blur["launch"]) == (1, None)


def test_the_words_give_the_signature_the_needs_and_the_verdict(check):
    status, out, err = check("--grid", 4, "--block", 1024)
    fill, blur, template = out.split("\n\n")[1:]
    assert (status, err) == (1, "")
    assert fill.startswith("fill(unsigned char*, double)\n")
    assert "verdict        accepted" in fill
    assert "shared memory  1024 static bytes a block" in blur
    assert "REFUSED. image::blur: a block of 1024 threads exceeds this kernel's limit of" in blur
    assert "--kernel 'scale<...>'" in template


@pytest.mark.parametrize(
    ("launch", "code"),
    [
        (["--grid", "8,8", "--block", "16x16"], None),
        (["--block", "(32, 16)"], None),
        (["--shared-bytes", 232448 - 1024], None),
        (["--shared-bytes", 232448 - 1023], "shared_memory"),
        (["--shared-bytes", -1], "shared_memory"),
        (["--block", 513], "kernel_threads"),
        (["--block", "1,1,65"], "block_dimension"),
        (["--block", 0], "block_dimension"),
        (["--grid", "1,65536"], "grid_dimension"),
        (["--grid", -1], "grid_dimension"),
        (["--grid", 2**64], "grid_dimension"),
    ],
)
def test_a_refusal_exits_with_1_and_has_the_validators_code(check, launch, code):
    result = check("--kernel", "image::blur", "--json", *launch)
    refusal = kernels_in(result)["image::blur"]["launch"]["refusal"]
    assert (result.status, refusal and refusal["code"]) == (1 if code else 0, code)


@pytest.mark.parametrize("form", ["cu", "ptx", "cubin"])
@pytest.mark.parametrize("name", ["regs96", "regs80_smem20k", "bounds200", "cluster2x2"])
def test_each_form_of_a_kernel_gives_the_figures_that_a_real_driver_gave(check, name, form):
    source, driver = recorded(name)["source"], recorded(name)["attributes"]
    code = source if form == "cu" else compiled(source, form)
    kernel = kernels_in(check("--json", code=code, name=f"k.{form}"))["k"]

    assert kernel["max_threads_per_block"] == driver["MAX_THREADS_PER_BLOCK"]
    assert kernel["static_shared_bytes"] == driver["SHARED_SIZE_BYTES"]
    assert kernel["required_cluster"] == ([2, 2, 1] if name == "cluster2x2" else None)
    if name.startswith("regs"):  # other figures move with the compiler's version
        assert kernel["registers"] == driver["NUM_REGS"]
        assert kernel["local_bytes"] > 0
        assert (
            kernel["spill_store_bytes"] is None if form == "cubin" else kernel["spill_store_bytes"]
        )


@pytest.mark.parametrize(
    "name", ["regs96", "smem32k", "cluster2", "reqntid16x8", "maxntid16x8", "explicit_cluster"]
)
def test_verdicts_and_occupancy_are_those_of_a_real_driver(check, name):
    source = recorded(name)["source"]
    file = "k.ptx" if source.startswith(".version") else "k.cu"
    cases = map(json.loads, (RECORDED / "cases.jsonl").read_text().splitlines())
    plain = [c for c in cases if c["kernel"] == name and not c["cluster"] and not c["cooperative"]]
    assert plain
    for case in plain[:20]:
        grid, block = (",".join(map(str, case[key])) for key in ("grid", "block"))
        launch = [f"--grid={grid}", f"--block={block}", f"--shared-bytes={case['shared']}"]
        result = check("--json", *launch, code=source, name=file)
        assert result.status == (0 if case["result"] == "SUCCESS" else 1), case
        if result.status == 0 and name != "cluster2":
            assert kernels_in(result)["k"]["occupancy"]["blocks_per_sm"] == case["blocks_per_sm"]


def test_what_is_not_given_is_chosen_to_suit_the_kernel(check):
    clustered = check("--block", 64, code=recorded("cluster2x2")["source"])
    fixed = check("--grid", 9, code=recorded("reqntid16x8")["source"], name="k.ptx")
    assert (clustered.status, fixed.status) == (0, 0)
    assert "grid (2, 2, 1), block (64, 1, 1)" in clustered.out
    assert "grid (9, 1, 1), block (16, 8, 1)" in fixed.out


def test_a_kernel_that_the_cpu_backend_cannot_run_is_still_checked(check):
    code = """__global__ void sample(float* out, cudaTextureObject_t texture) {
        out[0] = tex2D<float>(texture, 0.5f, 0.5f);
    }"""
    result = check("--json", "--block", 32, code=code)
    assert result.status == 0
    assert kernels_in(result)["sample"]["registers"] > 0


def test_instances_and_overloads_are_not_passed_over(check):
    code = f"""{SOURCE}
    template __global__ void scale<double>(double*, double);
    __global__ void clear(float* x) {{ *x = 0; }}
    __global__ void __launch_bounds__(32) clear(int* x) {{ *x = 0; }}
    """
    result = check("--json", "--block", 64, code=code)
    kernels = kernels_in(result)
    assert kernels["scale<double>"]["parameters"] == ["double*", "double"]
    assert [name for name in kernels if kernels[name]["launch"]["refusal"]] == ["_Z5clearPi"]
    assert (len(kernels), result.status, result.json()["unchecked_templates"]) == (5, 1, [])


def test_a_template_is_checked_by_naming_an_instance(check):
    kernels = kernels_in(check("--json", "--kernel", "scale<float>", "--kernel", "fill"))
    assert list(kernels) == ["scale<float>", "fill"]
    assert kernels["scale<float>"]["parameters"] == ["float*", "float"]


def test_options_reach_the_compiler(check, tmp_path):
    (tmp_path / "headers").mkdir()
    (tmp_path / "headers" / "tile.h").write_text("#define TILE (ROWS * COLUMNS)\n")
    options = ["-I", tmp_path / "headers", "-DROWS=3", "--", "-DCOLUMNS=100"]
    result = check("--json", *options, code=f"#include <tile.h>\n{SOURCE}")
    assert kernels_in(result)["image::blur"]["static_shared_bytes"] == 1200


@pytest.mark.parametrize("form", ["cu", "ptx"])
def test_taking_a_refusals_advice_on_registers_cures_it(check, form):
    source = recorded("no_spill")["source"]
    file = {"code": source if form == "cu" else compiled(source, form), "name": f"k.{form}"}
    refused = check("--block", 1024, **file)
    assert refused.status == 1
    assert "--maxrregcount=64" in refused.out
    assert check("--block", 1024, "--maxrregcount=64", **file).status == 0


@pytest.mark.parametrize("form", ["cu", "ptx"])
def test_a_file_as_windows_saves_it_gives_the_same_report(check, form):
    clean = SOURCE.encode() if form == "cu" else "// é\n".encode() + compiled(SOURCE, form)
    saved = codecs.BOM_UTF8 + clean.replace(b"\n", b"\r\n")
    expected = kernels_in(check("--json", code=clean, name=f"k.{form}"))
    assert kernels_in(check("--json", code=saved, name=f"Café noir.{form.upper()}")) == expected


@pytest.mark.parametrize(
    ("arguments", "file", "reason"),
    [
        (["--block", "1,024"], {}, "Write 1024, or 16,16"),
        (["--block", "2.5"], {}, "whole numbers"),
        (["--grid", "1,2,3,4"], {}, "1 to 3"),
        (["--grid", "9" * 5000], {}, "1 to 3"),
        (["--shared-bytes", "48k"], {}, "--shared-bytes"),
        (["--maxrregcount", "0"], {}, "from 1 to 255"),
        (["--kernel", ""], {}, "A kernel's name"),
        (["--device", 1], {}, "There is no device 1"),
        (["--device", -1], {}, "There is no device -1"),
        (["--", "--no-such-option"], {}, "--no-such-option"),
        (["-DX"], {"name": "k.ptx"}, "takes no C++ compiler options"),
        ([], {"name": "kernels.txt"}, ".cu, .cuh, .ptx, .cubin"),
        ([], {"code": ""}, "has no kernel to check"),
        ([], {"code": SOURCE.splitlines()[-1]}, "--kernel 'scale<...>'"),
        ([], {"code": SOURCE.encode("utf-16")}, "UTF-8"),
    ],
)
def test_a_usage_error_exits_with_2(check, arguments, file, reason):
    status, out, err = check(*arguments, **file)
    assert (status, out) == (2, "")
    assert reason in err


def test_what_is_no_readable_file_is_a_usage_error(gpusched_command, tmp_path):
    (tmp_path / "folder.cu").mkdir()
    os.mkfifo(tmp_path / "pipe.cu")
    for name in ("missing.cu", "folder.cu", "pipe.cu"):
        status, _, err = gpusched_command("check", tmp_path / name)
        assert (status, "Cannot read" in err) == (2, True)


@pytest.mark.parametrize(
    ("arguments", "file", "reason"),
    [
        ([], {"code": "\n__global__ void k() { oops; }"}, "kernels.cu(2): error"),
        (["--kernel", "blur"], {}, "Did you mean 'image::blur'?"),
        (["-DTILE=100000"], {}, "too much shared data"),
        ([], {"name": "k.ptx"}, ".version and .target"),
        ([], {"name": "k.cubin"}, "not a cubin"),
    ],
)
def test_code_that_would_not_load_exits_with_1(check, arguments, file, reason):
    result = check("--json", *arguments, **file)
    error = result.json()["error"]
    assert (result.status, error["type"]) == (1, "CompileError")
    assert reason in error["message"]


def test_a_cubin_that_is_cut_short_or_for_another_gpu_exits_with_1(check):
    cut = check(code=compiled(SOURCE, "cubin")[:-100], name="k.cubin")
    other = check(code=compiled(SOURCE, "cubin", (8, 0)), name="k.cubin")
    assert (cut.status, "truncated" in cut.err) == (1, True)
    assert (other.status, "sm_80" in other.err) == (1, True)


def test_a_missing_compiler_exits_with_3_and_ptx_is_checked_as_far_as_it_can_be(
    check, without_compilers
):
    assert check().status == 3

    ptx = {"code": recorded("maxntid16x8")["source"], "name": "k.ptx"}
    assert "unchecked  instructions, registers" in check(**ptx).out
    result = check("--json", "--block", 129, **ptx)
    assert (result.status, kernels_in(result)["k"]["registers"]) == (1, None)


def test_advice_is_given_in_flags_and_they_work(check, tmp_path):
    require_device_runtime()
    (tmp_path / "far").mkdir()
    (tmp_path / "far" / "f.h").write_text("__device__ int f();")
    (tmp_path / "f.cu").write_text("__device__ int f() { return 1; }")
    code = '#include "f.h"\n__global__ void c() {}\n__global__ void k() { c<<<f(), 1>>>(); }'
    flags = []
    for advice, more in [
        ("-I /its/folder", ["-I", tmp_path / "far"]),
        ("`-- -rdc=true`", ["--", "-rdc=true"]),
    ]:
        assert advice in check("--compiler=nvrtc", *flags, code=code).err
        flags += more
    assert "--link FILE" in check(*flags, code=code).err
    linked = check("--json", "--link", tmp_path / "f.cu", *flags, code=code)
    assert list(kernels_in(linked)) == ["c", "k"]


def test_a_whole_program_is_checked_with_nvcc(check):
    require_nvcc()
    code = """
    template <class T> __global__ void t(T*) {}
    __global__ void k(const float*) {}
    __global__ void k(int*) {}
    int main() { t<<<1, 1>>>((short*)0); }"""
    assert "--compiler auto" in check("--compiler", "nvrtc", code=code).err
    kernels = kernels_in(check("--json", code=code))
    assert {name: kernel["parameters"] for name, kernel in kernels.items()} == {
        "_Z1kPKf": ["const float*"],
        "_Z1kPi": ["int*"],
        "t<short>": ["short*"],
    }

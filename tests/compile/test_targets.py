"""Whatever is given or asked for, the image is one that the device and its driver load."""

import sys
from dataclasses import replace

import pytest

from compile.samples import CPU, FILL_PTX, H100, SAXPY, made_by_nvcc, write
from compile.test_fuzz import mutations
from gpusched import BackendUnavailable, CompileError, Module, UnsupportedFeature
from gpusched._compile import Target, build
from gpusched._compile.architectures import choose_architecture
from gpusched._describe.cubin import parse_cubin
from gpusched._describe.fatbin import parse_fatbin

SEVERAL = [
    "-gencode=arch=compute_80,code=[sm_80,compute_80]",
    "-gencode=arch=compute_90a,code=sm_90a",
]


@pytest.fixture(scope="module")
def fatbin_of(tmp_path_factory):
    (file,) = write(tmp_path_factory.mktemp("fatbin"), {"k.cu": SAXPY})
    return lambda *options: made_by_nvcc(file, "fatbin", *options).read_bytes()


@pytest.fixture(scope="module")
def fatbin(fatbin_of):
    pytest.importorskip("cramjam")
    return fatbin_of(*SEVERAL)


def test_ptx_that_is_newer_than_the_driver_is_assembled_for_the_device(nvrtc, nvjitlink):
    oldest_driver = Target((9, 0), nvrtc.version[0] * 1000, cubin=True)
    if nvrtc.version[1] == 0:
        pytest.skip("every driver that takes this NVRTC's cubins reads its PTX")
    built = build(Module(SAXPY, options=["-arch=sm_80"]), oldest_driver, ["saxpy"])
    assert parse_cubin(built.image.code).architecture == 90
    assert built.entries["saxpy"].parameters[1].type.name == "const float*"


@pytest.mark.parametrize(
    ("device", "expected"), [((10, 3), "sm_100"), ((8, 8), "sm_86"), ((8, 7), "sm_87")]
)
def test_only_a_tegra_gets_a_tegras_code(device, expected):
    supported = 80, 86, 87, 89, 90, 100, 101, 120
    assert choose_architecture("", supported, Target(device, None, True), None) == expected


def test_ptx_for_one_architecture_alone_is_refused_on_a_later_one():
    module = Module.from_ptx(FILL_PTX.replace("sm_75", "sm_90a"))
    assert build(module, H100, []).symbols == ("fill",)
    with pytest.raises(CompileError, match="sm_90a, but the device is sm_100"):
        build(module, Target((10, 0), None, True), [])


@pytest.mark.parametrize("option", ["-arch=sm_35", "-gencode=arch=compute_90,code=sm_90"])
def test_an_architecture_that_cannot_be_had_is_to_be_left_out(nvrtc, option):
    with pytest.raises(CompileError, match="Leave it out"):
        build(Module(SAXPY, options=[option]), H100, [])


def test_instructions_of_one_architecture_compile_as_the_error_says(nvrtc, no_nvcc):
    source = '__global__ void k() { asm volatile("wgmma.fence.sync.aligned;"); }'
    with pytest.raises(CompileError, match=r'options=\["-arch=sm_90a"\]'):
        build(Module(source), H100, ["k"])
    assert "k" in build(Module(source, options=["-arch=sm_90a"]), H100, ["k"]).entries


@pytest.mark.parametrize(("device", "expected"), [((8, 6), 80), ((9, 0), 90), ((10, 0), "ptx")])
def test_a_fatbin_gives_the_best_code_that_it_has(fatbin, device, expected):
    built = build(Module.from_cubin(fatbin), Target(device, None, True), ["saxpy"])
    is_ptx = built.image.format == "ptx"
    assert ("ptx" if is_ptx else parse_cubin(built.image.code).architecture) == expected
    assert len(built.entries["saxpy"].parameters) == 4


def test_a_fatbin_with_nothing_for_the_device_says_what_it_has(fatbin, fatbin_of):
    with pytest.raises(CompileError, match=r"sm_80.*sm_90a.*-arch=sm_75"):
        build(Module.from_cubin(fatbin), Target((7, 5), None, True), [])
    with pytest.raises(UnsupportedFeature, match="only machine code"):
        build(Module.from_cubin(fatbin_of(SEVERAL[1])), CPU, [])


@pytest.mark.parametrize("mode", ["speed", "size"])
def test_a_compressed_fatbin_is_unpacked_or_the_advice_works(fatbin_of, monkeypatch, mode):
    pytest.importorskip("cramjam")
    packed = Module.from_cubin(
        fatbin_of("-arch=sm_90", "-Xfatbin=-compress-all", f"-compress-mode={mode}")
    )
    image = build(packed, H100, []).image
    monkeypatch.setitem(sys.modules, "cramjam", None)
    with pytest.raises(BackendUnavailable, match=r"pip install cramjam.*--no-compress"):
        build(packed, H100, [])
    plain = build(Module.from_cubin(fatbin_of("-arch=sm_90", "--no-compress")), H100, []).image
    padding = bytes(-len(image.code) % 8)  # a fatbin pads the parts that it does not compress
    assert plain == replace(image, code=image.code + padding)


def test_a_damaged_fatbin_is_read_or_refused(fatbin):
    refused = 0
    cuts = (fatbin[:length] for length in range(4, len(fatbin), 97))
    for data in [*mutations(fatbin, resize=False), *cuts]:
        try:
            assert all(len(member.code()) < 1 << 28 for member in parse_fatbin(data))
        except CompileError:
            refused += 1
    assert refused > len(fatbin) // 97

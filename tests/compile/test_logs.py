import pytest

from gpusched import Diagnostic
from gpusched._compile import parse_log
from gpusched._compile.logs import failure, parse_usage
from gpusched._describe.image import ResourceUsage

PTXAS = """\
ptxas info    : 38 bytes gmem, 12 bytes cmem[3]
ptxas info    : Compiling entry function 'k' for 'sm_80'
ptxas info    : Function properties for k
    40 bytes stack frame, 16 bytes spill stores, 20 bytes spill loads
ptxas info    : Used 32 registers, 64 bytes cumulative stack size, 128 bytes smem, 368 bytes cmem[0]
ptxas info    : Function properties for _Z6helperv
ptxas         .     24 bytes stack frame, 8 bytes spill stores, 8 bytes spill loads
ptxas info    : Compiling entry function 'other' for 'sm_80'
ptxas info    : Used 4 registers
"""


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("a (2).cu(3): error: no: way", Diagnostic("error", "no: way", None, "a (2).cu", 3)),
        ("k.cu(1): warning #177-D: unused", Diagnostic("warning", "unused", None, "k.cu", 1)),
        ("k.cu(9): catastrophic error: gone", Diagnostic("error", "gone", None, "k.cu", 9)),
        ("k.cu(2): remark #20200-D: hello", Diagnostic("info", "hello", None, "k.cu", 2)),
        ("nvrtc: error: bad option", Diagnostic("error", "bad option")),
        (
            "ptxas application ptx input, line 5; fatal   : syntax",
            Diagnostic("error", "syntax", line=5),
        ),
        ("ptxas fatal   : aborted\0", Diagnostic("error", "aborted")),
        (
            "ptxas error   : Entry function 'k' is big",
            Diagnostic("error", "Entry function 'k' is big", "k"),
        ),
        ("error   : Undefined reference", Diagnostic("error", "Undefined reference")),
    ],
)
def test_each_compilers_messages_are_read(line, expected):
    assert parse_log(line) == (expected,)


def test_quoted_source_is_not_taken_for_a_message():
    log = 'k.cu(1): warning: x\n  puts("a.cu(2): error: y");\n  error: return;\n  ^\n'
    assert [found.message for found in parse_log(log)] == ["x"]


def test_figures_belong_to_the_kernel_named_before_them():
    used = [found.kernel for found in parse_log(PTXAS) if found.message.startswith("Used")]
    assert used == ["k", "other"]
    assert parse_usage(PTXAS) == {
        "k": ResourceUsage(32, 128, 64, 12, spill_store_bytes=16, spill_load_bytes=20),
        "other": ResourceUsage(4, const_bytes=12),
    }


def test_a_message_starts_at_the_first_error_and_stays_short():
    log = "k.cu(1): warning: noise\n" * 500 + "k.cu(2): error: the cause\n" * 500
    error = failure("It failed.", log)
    assert str(error).startswith("It failed.\nk.cu(2): error: the cause")
    assert len(str(error)) < 5000
    assert (error.log, len(error.diagnostics)) == (log, 1000)

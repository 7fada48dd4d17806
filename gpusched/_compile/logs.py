"""Reading the logs of NVRTC, nvcc, ptxas, nvJitLink and the driver's own compiler."""

from __future__ import annotations

import re
from collections import defaultdict

from .._describe.errors import CompileError, Diagnostic
from .._describe.image import ResourceUsage

_LONGEST_LINE = 4096  # what is read of each
_MOST_QUOTED = 4000  # characters of a log, in an error's message

_SEVERITIES = {"warning": "warning", "info": "info", "remark": "info", "note": "info"}
_SEVERITY = r"(?P<severity>(?:catastrophic |internal )?error|fatal|warning|info|remark|note)"
_FORMS = [
    # ptxas application ptx input, line 5; error   : Unknown symbol '%r1'
    re.compile(rf"ptxas [^;]*, line (?P<line>\d{{1,9}}); {_SEVERITY} *+: (?P<message>.*)"),
    # ptxas info    : Used 8 registers
    re.compile(
        rf"(?:\w++:? |Command-line |<command-line>: )?(?:fatal (?=error))?"
        rf"{_SEVERITY}(?: #[\w-]++)? *+: (?P<message>.*)"
    ),
    # kernel.cu(3): warning #177-D: variable "u" was declared but never referenced
    re.compile(
        rf"(?P<file>\S.*?)\((?P<line>\d{{1,9}})\): {_SEVERITY}(?: #[\w-]++)?: (?P<message>.*)"
    ),
    # kernel.cu:1:10: fatal error: x.h: No such file or directory, from nvcc's host compiler
    re.compile(
        rf"(?P<file>\S.*?):(?P<line>\d{{1,9}})(?::\d{{1,9}})?: (?:fatal )?{_SEVERITY}: "
        r"(?P<message>.*)"
    ),
]
_FUNCTION = re.compile(r"(?i:function|entry|properties for) '([^']++)'|properties for ([\w$%]++)")
_MISSING_HEADER = re.compile(
    r'open source file "([^"\n]++)"|fatal error: (?!cannot execute)([^\n]+?): No such file'
)
_FIGURE = re.compile(
    r"\b(\d{1,12}) (?:bytes )?"
    r"(registers|stack frame|cumulative stack|lmem|smem|spill stores|spill loads|cmem\[3\])"
)


def parse_log(text: str) -> tuple[Diagnostic, ...]:
    """Every message in a compiler's log. `kernel` is a symbol, where ptxas names one."""
    diagnostics = []
    current = None
    for line in _lines(text):
        found = next(filter(None, (form.match(line) for form in _FORMS)), None)
        if found is None:
            continue
        fields = found.groupdict()
        severity = _SEVERITIES.get(fields["severity"], "error")
        kernel = None if "file" in fields else _function_in(line)
        if severity == "info" and "file" not in fields:
            # Figures follow the line that names their function.
            kernel = current = kernel or current
        number = int(fields["line"]) if "line" in fields else None
        diagnostics.append(
            Diagnostic(severity, fields["message"].strip(), kernel, fields.get("file"), number)
        )
    return tuple(diagnostics)


def parse_usage(text: str) -> dict[str, ResourceUsage]:
    """What a verbose ptxas says that each kernel needs, by symbol."""
    figures: defaultdict[str | None, dict[str, int]] = defaultdict(dict)
    current = None
    for line in text.splitlines():
        if line.startswith(("ptxas info", "ptxas   ", "    ")):
            current = _function_in(line) or current
            figures[current].update((name, int(value)) for value, name in _FIGURE.findall(line))
    constants = figures[None].get("cmem[3]", 0)
    return {
        symbol: ResourceUsage(
            registers=own["registers"],
            shared_bytes=own.get("smem", 0),
            local_bytes=max(own.get("stack frame", 0), own.get("cumulative stack", 0))
            + own.get("lmem", 0),
            const_bytes=constants,
            spill_store_bytes=own.get("spill stores", 0),
            spill_load_bytes=own.get("spill loads", 0),
        )
        for symbol, own in figures.items()
        if symbol is not None and "registers" in own
    }


def errors_in(log: str) -> list[Diagnostic]:
    return [found for found in parse_log(log) if found.severity == "error"]


def missing_header(log: str) -> str | None:
    found = _MISSING_HEADER.search(log)
    return found and (found[1] or found[2])


def failure(summary: str, log: str) -> CompileError:
    """The error for a failed compile. Its message quotes the log from the first error on."""
    lines = log.splitlines()
    errors = (index for index, line in enumerate(lines) if errors_in(line))
    quoted = "\n".join(lines[next(errors, 0) :]).strip()
    if len(quoted) > _MOST_QUOTED:
        quoted = f"{quoted[:_MOST_QUOTED]}\n... (the error's .log has the rest)"
    return CompileError(f"{summary}\n{quoted}", log=log, diagnostics=parse_log(log))


def _lines(text: str) -> list[str]:
    return [line[:_LONGEST_LINE].rstrip("\0") for line in text.splitlines()]


def _function_in(line: str) -> str | None:
    found = _FUNCTION.search(line)
    return found and (found[1] or found[2])

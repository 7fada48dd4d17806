"""`gpusched check`: what each kernel of a file needs, and whether a launch of it would be taken."""

from __future__ import annotations

import re
import reprlib
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from dataclasses import asdict
from typing import get_args

from .. import BackendUnavailable, CompileError, DeviceInfo, Module, ValidationError, list_devices
from .._describe.dimensions import as_dim3
from .._describe.info import Dim3
from .._describe.sources import Compiler
from . import devices
from .outcome import Status, print_json
from .survey import Survey, survey
from .verdicts import judge, print_kernel

SUMMARY = "describe a file's kernels and judge a launch of them, with no GPU"

# A leading zero is refused, so that "1,024" is not taken for two axes.
_SIZE = r"(?:0|-?[1-9][0-9]{0,30})"
_SIZES = re.compile(rf"{_SIZE}(?:[,x]{_SIZE}){{0,2}}")
_BAD_OPTION = re.compile(r"nvrtc: error|Command-line error|nvcc fatal *: (?:Unknown option|Value)")

# The compiler's advice is written for a program. These give it for the command line.
_AS_FLAGS = {
    r'options=\["-I(.*?)"\]': r"-I \1",
    r'options=\["(.*?)"\]': r"`-- \1` at the end",
    r'compiler="(\w+)"': r"--compiler \1",
    r"Module\.from_files": "--link FILE",
    r"use from_ptx": "give it the suffix .ptx",
}


def add_options(parser: ArgumentParser) -> None:
    parser.epilog = (
        "Anything after -- goes to the compiler. Exits with 0 if all is well, 1 if the file does "
        "not compile or a launch is refused, 2 for a usage error, and 3 if a package is missing."
    )
    add = parser.add_argument
    add("file", help="a .cu, .cuh, .ptx, .cubin or .fatbin file")
    add("--link", action="append", default=[], metavar="FILE", help="link it in; may be repeated")
    add("--compiler", choices=get_args(Compiler), default="auto", help="for C++ (default: auto)")
    add(
        "--kernel",
        action="append",
        default=[],
        metavar="NAME",
        help="check only this kernel, such as 'scale<float>'; may be repeated",
    )
    add("--grid", type=_sizes, metavar="X[,Y[,Z]]", help="in blocks")
    add("--block", type=_sizes, metavar="X[,Y[,Z]]", help="in threads")
    add("--shared-bytes", type=int, metavar="N", help="dynamic shared memory for each block")
    add("-D", dest="macros", action="append", default=[], metavar="NAME[=VALUE]", help="a macro")
    add("-I", dest="folders", action="append", default=[], metavar="FOLDER", help="for #include")
    add(
        "--maxrregcount",
        type=_registers,
        metavar="N",
        help="the most registers that a thread may use",
    )
    devices.add_device_options(
        parser, "whose limits to use: gpu for this machine's (default: cpu, which has an H100's)"
    )
    add("--json", action="store_true", help="print one JSON object")


def _sizes(text: str) -> Dim3:
    compact = re.sub(r"\s*([,x])\s*", r"\1", text.lower().strip(" ()"))
    if not _SIZES.fullmatch(compact):
        raise ArgumentTypeError(
            f"{reprlib.repr(text)} is not 1 to 3 whole numbers. Write 1024, or 16,16 for two axes."
        )
    return as_dim3([int(size) for size in re.split("[,x]", compact)], "the size")


def _registers(text: str) -> int:
    if not re.fullmatch("[0-9]{1,3}", text) or not 1 <= int(text) <= 255:
        raise ArgumentTypeError(f"{reprlib.repr(text)} is not a whole number from 1 to 255.")
    return int(text)


def run(options: Namespace) -> Status:
    module = _read(options)
    device = _device(options.backend or "cpu", options.device)
    found = _survey(module, options, device)
    kernels = [
        judge(kernel, device, options.grid, options.block, options.shared_bytes)
        for kernel in found.kernels
    ]
    refused = sum(bool(k["launch"] and k["launch"]["refusal"]) for k in kernels)

    if options.json:
        print_json(
            {
                "file": options.file,
                "device": devices.report_on(device),
                "kernels": kernels,
                "unchecked_templates": found.templates,
                "warnings": [asdict(warning) for warning in found.warnings],
                "refused": refused,
            }
        )
    else:
        print(f"{options.file}, for {devices.in_words(devices.report_on(device))}")
        for warning in found.warnings:
            place = f"{warning.file}({warning.line}): " if warning.file else ""
            print(f"{place}warning: {warning.message}")
        for kernel in kernels:
            print_kernel(kernel)
        for template in found.templates:
            print(f"\n{_needs_instance(template)}")
    return Status.FAILED if refused else Status.OK


def _read(options: Namespace) -> Module:
    module = Module.from_file(options.file)
    compiler_options = [
        *(f"-D{macro}" for macro in options.macros),
        *(f"-I{folder}" for folder in options.folders),
        *options.passed_on,
    ]
    if options.maxrregcount is not None:
        if module._language == "PTX" and not compiler_options:
            return Module.from_ptx(module._code, max_registers=options.maxrregcount)
        compiler_options.append(f"--maxrregcount={options.maxrregcount}")
    if options.link:
        files = [options.file, *options.link]
        return Module.from_files(files, options=compiler_options, compiler=options.compiler)
    if options.compiler != "auto" and module._language != "C++":
        compiler_options.append("--compiler")
    if compiler_options and module._language != "C++":
        raise ValidationError(
            f"{options.file} is {module._language}, so it takes no C++ compiler options. Leave "
            f"out {' '.join(compiler_options)}."
        )
    return Module.from_file(options.file, options=compiler_options, compiler=options.compiler)


def _device(backend: str, index: int) -> DeviceInfo:
    try:
        listed = list_devices(backend)
    except BackendUnavailable as error:
        if backend != "cpu":
            raise
        raise BackendUnavailable(
            f"{error}\nTo use the limits of this machine's GPU instead, add --backend gpu."
        ) from error
    if not 0 <= index < len(listed):
        choices = ", ".join(f"{device.index} ({device.name})" for device in listed)
        raise ValidationError(f"There is no device {index}. Use one of: {choices}.")
    return listed[index]


def _survey(module: Module, options: Namespace, device: DeviceInfo) -> Survey:
    try:
        found = survey(module, options.kernel, device)
    except CompileError as error:
        if _BAD_OPTION.match(error.log):
            raise ValidationError(f"The compiler refuses an option.\n{error.log}") from error
        raise CompileError(_in_flags(str(error))) from error
    if not found.kernels:  # to pass would tell a CI job that something had been checked
        hints = [_needs_instance(template) for template in found.templates]
        raise ValidationError(" ".join([f"{options.file} has no kernel to check.", *hints]))
    return found


def _needs_instance(template: str) -> str:
    return f"{template} is a template. To check an instance, add --kernel '{template}<...>'."


def _in_flags(message: str) -> str:
    advice, newline, log = message.partition("\n")
    for pattern, flag in _AS_FLAGS.items():
        advice = re.sub(pattern, flag, advice)
    return advice + newline + log

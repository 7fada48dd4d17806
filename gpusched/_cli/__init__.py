"""The `gpusched` command. docs/command-line.md describes it."""

from __future__ import annotations

import io
import os
import sys
import warnings
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence

from .._describe.errors import GpuSchedError
from . import check, demo, info
from .outcome import Status, print_json, status_of

__all__ = ["main"]

COMMANDS = {"demo": demo, "info": info, "check": check}


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status."""
    options = _parse(sys.argv[1:] if argv is None else argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Lines keep their order beside stderr's, and any file's name can be printed.
        sys.stdout.reconfigure(line_buffering=True, errors="backslashreplace")
    try:
        return _run(options)
    except KeyboardInterrupt:
        return Status.INTERRUPTED
    except BrokenPipeError:
        # The reader has gone, as `head` does. Python would complain on flushing at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return Status.FAILED


def _parse(argv: Sequence[str]) -> Namespace:
    parser = ArgumentParser(
        prog="gpusched", description="Run CUDA kernels from an async service.", allow_abbrev=False
    )
    parser.set_defaults(json=False)
    commands = parser.add_subparsers(dest="command", required=True)
    for name, command in COMMANDS.items():
        command.add_options(
            commands.add_parser(
                name, help=command.SUMMARY, description=command.SUMMARY, allow_abbrev=False
            )
        )

    # argparse cannot tell positional arguments before "--" from those after it.
    end = argv.index("--") if "--" in argv and argv[0] == "check" else len(argv)
    return parser.parse_args(argv[:end], Namespace(passed_on=argv[end + 1 :]))


def _run(options: Namespace) -> Status:
    try:
        with warnings.catch_warnings():
            # "auto" warns when it takes the CPU, but each command names its backend anyway.
            warnings.filterwarnings("ignore", category=RuntimeWarning, module=r"gpusched\.")
            status: Status = COMMANDS[options.command].run(options)
            return status
    except GpuSchedError as error:
        if options.json:
            print_json({"error": {"type": type(error).__name__, "message": str(error)}})
        else:
            print(f"gpusched {options.command}: {error}", file=sys.stderr)
        return status_of(error)

"""How a command ends: its exit status, and what it prints."""

from __future__ import annotations

import json
from collections.abc import Mapping
from enum import IntEnum

from .._describe.errors import BackendUnavailable, GpuSchedError, ValidationError


class Status(IntEnum):
    OK = 0
    FAILED = 1  # the code does not compile, its launch is refused, or its results are wrong
    USAGE = 2  # as argparse has it
    UNAVAILABLE = 3  # this machine lacks a backend or a compiler
    INTERRUPTED = 130


def status_of(error: GpuSchedError) -> Status:
    """A refused launch is a verdict, so a `ValidationError` that gets here is about the command."""
    if isinstance(error, ValidationError):
        return Status.USAGE
    return Status.UNAVAILABLE if isinstance(error, BackendUnavailable) else Status.FAILED


def print_json(report: Mapping[str, object]) -> None:
    print(json.dumps(report, indent=2))


def print_rows(rows: Mapping[str, object]) -> None:
    """Two indented columns. A value may have several lines."""
    width = max(map(len, rows), default=0)
    for label, value in rows.items():
        for line in str(value).splitlines():
            print(f"  {label:{width}}  {line}".rstrip())
            label = ""

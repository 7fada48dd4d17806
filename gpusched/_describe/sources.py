"""Reading and checking what a module is made from: its code, its options and its names."""

from __future__ import annotations

import codecs
import itertools
import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal, get_args

from .dimensions import as_integer
from .errors import ValidationCode, ValidationError, shown

Language = Literal["C++", "PTX", "cubin", "fatbin", "linked"]
Compiler = Literal["auto", "nvrtc", "nvcc"]

MAX_BYTES: dict[Language, int] = {
    "C++": 16 << 20,
    "PTX": 64 << 20,
    "cubin": 256 << 20,
    "fatbin": 256 << 20,
    "linked": 0,  # its files have the code
}
MAX_NAME_LENGTH = 16384
MAX_FILES = 1024

_BINARY = ("cubin", "fatbin")
_SUFFIXES: dict[str, Language] = {
    ".cu": "C++",
    ".cuh": "C++",
    ".ptx": "PTX",
    ".cubin": "cubin",
    ".fatbin": "fatbin",
}


def read_file(path: object) -> tuple[Language, bytes, str]:
    """A file's language, its contents and its absolute path."""
    if not isinstance(path, str | os.PathLike):
        raise bad_source(f"from_file takes a path, not {type(path).__name__}.")
    file = Path(os.fsdecode(path)).absolute()
    language = _SUFFIXES.get(file.suffix.lower())
    if language is None:
        raise bad_source(
            f"Cannot tell what {shown(file.name)} holds: from_file reads "
            f"{', '.join(_SUFFIXES)}. Rename it, or read it yourself and pass its contents."
        )
    return language, _read(file, MAX_BYTES[language] + 1), str(file)


def checked_paths(paths: object) -> list[object]:
    if isinstance(paths, str | bytes) or not isinstance(paths, Iterable):
        raise bad_source(
            f"from_files takes a list of paths, not {type(paths).__name__}. For one, use from_file."
        )
    listed = list(itertools.islice(paths, MAX_FILES + 1))
    if not 1 <= len(listed) <= MAX_FILES:
        count = "more" if listed else "none"
        raise bad_source(f"from_files takes 1 to {MAX_FILES} paths, but was given {count}.")
    return listed


def check_compiler(compiler: object) -> None:
    if not isinstance(compiler, str) or compiler not in get_args(Compiler):
        raise bad_option(f'`compiler` must be "auto", "nvrtc" or "nvcc", not {shown(compiler)}.')


def bad_source(message: str, **details: int) -> ValidationError:
    return ValidationError(message, code=ValidationCode.SOURCE, **details)


def bad_option(message: str) -> ValidationError:
    return ValidationError(message, code=ValidationCode.OPTION)


def _read(file: Path, at_most: int) -> bytes:
    try:
        if file.exists() and not file.is_file():  # opening a pipe would wait for its writer
            raise OSError("it is not a regular file")
        with file.open("rb") as stream:
            return stream.read(at_most)
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        raise bad_source(f"Cannot read {file}: {reason}.") from error


def checked_code(language: Language, code: object, path: str | None) -> bytes:
    subject = path or ("The cubin" if language == "cubin" else f"The {language} source")
    if isinstance(code, str) and language not in _BINARY:
        code = code.encode(errors="replace")
    if not isinstance(code, bytes | bytearray | memoryview):
        raise bad_source(
            f"{subject} must be {'bytes' if language == 'cubin' else 'a string'}, not "
            f"{type(code).__name__}. To read a file, use from_file."
        )
    size, limit = memoryview(code).nbytes, MAX_BYTES[language]
    if size > limit:
        raise bad_source(
            f"{subject} exceeds the limit of {limit >> 20} MiB. Split it into several modules.",
            requested=size,
            limit=limit,
        )
    if language in _BINARY:
        return bytes(code)

    # Compilers hand out PTX with its C terminator.
    text = bytes(code).removeprefix(codecs.BOM_UTF8).rstrip(b"\0")
    if b"\0" in text:
        line = text.count(b"\n", 0, text.index(b"\0")) + 1
        raise bad_source(
            f"{subject} has a NUL character on line {line}, where the compiler would stop reading. "
            r"Write \0 in a raw string, save a UTF-16 file as UTF-8, or give a cubin to from_cubin."
        )
    return text.replace(b"\r\n", b"\n").replace(b"\r", b"\n")


def checked_options(options: Sequence[str]) -> tuple[str, ...]:
    if isinstance(options, str):
        raise bad_option(
            f"`options` takes a string for each option. Write options={shown(options.split())}."
        )
    if not isinstance(options, Sequence):
        raise bad_option(f"`options` must be a list of strings, not {type(options).__name__}.")
    for option in options:
        if not isinstance(option, str) or not option.isprintable():
            raise bad_option(
                "Each compiler option must be a string with no NUL or other control character, "
                f'such as "-DTILE=16", but one is {shown(option)}.'
            )
    return tuple(options)


def check_name(name: str) -> None:
    if not isinstance(name, str) or not name.strip():
        raise bad_source(
            f"A kernel's name must be that of its __global__ function, not {shown(name)}."
        )
    if len(name) > MAX_NAME_LENGTH or not name.isprintable():
        fault = "a NUL character" if "\0" in name else "a line break or other control character"
        if len(name) > MAX_NAME_LENGTH:
            fault = f"more than {MAX_NAME_LENGTH} characters"
        raise bad_source(
            f"The kernel name {shown(name)} has {fault}. Give the function's name alone, "
            "after the source."
        )


def jit_option(name: str, value: object, least: int, most: int) -> int | None:
    if value is None:
        return None
    with suppress(ValidationError):
        if least <= (number := as_integer(value, name)) <= most:
            return number
    example = ", such as 90 for sm_90" if name == "target" else ""
    raise bad_option(
        f"`{name}` must be an integer from {least} to {most}{example}, not {shown(value)}."
    )

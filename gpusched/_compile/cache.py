"""The disk cache of compiler output, shared between processes with no lock.

An entry is one file, renamed into place when complete and checksummed together with its key. The
cache only ever saves time: whatever goes wrong with it is a miss.
"""

from __future__ import annotations

import hashlib
import json
import os
import struct
import tempfile
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

MAX_BYTES = 512 << 20

_FORMAT = b"gpusched cache 2"
_SUFFIX = ".gpusched"
_SIZES = struct.Struct("<QQ")
_CHECKSUM_SIZE = hashlib.sha256().digest_size
_BLOCK_SIZE = 4096  # the least that a file takes on disk
_TALLY = "tally"  # a file with one byte for each block that the entries take
_KEPT_FRACTION = 0.9  # of `MAX_BYTES`, after an eviction


@dataclass(frozen=True, slots=True)
class Output:
    """What one run of a compiler gave. `lowered` maps name expressions to their symbols.

    `stamps` has the `stamp` of each file that it was made from and that its key does not cover.
    """

    log: str
    lowered: dict[str, str] = field(default_factory=dict)
    ptx: bytes = b""
    cubin: bytes = b""
    compiler: str = ""
    stamps: dict[str, str] = field(default_factory=dict)

    @property
    def text(self) -> str:
        """The PTX. ptxas refuses what is not ASCII even in a comment, so that becomes "?"."""
        return self.ptx.decode("ascii", "replace").replace("\N{REPLACEMENT CHARACTER}", "?")


def stamp(file: str | Path) -> str:
    """Text that changes whenever the file does."""
    try:
        status = os.stat(file)
    except OSError:
        return "missing"
    return f"{status.st_size} bytes at {status.st_mtime_ns}"


def key_of(*facts: object) -> str:
    """The key for output that these facts determine. Each must have a faithful repr."""
    return hashlib.sha256(_FORMAT + ascii(facts).encode()).hexdigest()


def load(key: str) -> Output | None:
    """The entry for `key`, if there is an intact one whose files are unchanged."""
    try:
        path = _folder() / f"{key}{_SUFFIX}"
        if not path.is_file() or path.stat().st_size > MAX_BYTES:
            return None
        output = decode(key, path.read_bytes())
    except (OSError, RuntimeError):
        return None
    if output is None or any(stamp(file) != known for file, known in output.stamps.items()):
        return None
    with suppress(OSError):
        os.utime(path)  # eviction goes by this time
    return output


def store(key: str, output: Output) -> None:
    """Save an entry, and evict the least recently used ones once they exceed `MAX_BYTES`."""
    with suppress(OSError, RuntimeError):
        folder = _folder()
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        entry = encode(key, output)
        # A partial file has the suffix too, so one that a crash leaves is evicted in its turn.
        descriptor, partial = tempfile.mkstemp(_SUFFIX, "partial-", folder)
        try:
            with open(descriptor, "wb") as file:
                file.write(entry)
            os.replace(partial, folder / f"{key}{_SUFFIX}")
        finally:
            Path(partial).unlink(missing_ok=True)
        _count(folder, _blocks(len(entry)))


def encode(key: str, output: Output) -> bytes:
    text = json.dumps([output.log, output.lowered, output.compiler, output.stamps]).encode()
    body = _SIZES.pack(len(text), len(output.ptx)) + text + output.ptx + output.cubin
    return _checksum(key, body) + body


def decode(key: str, entry: bytes) -> Output | None:
    checksum, body = entry[:_CHECKSUM_SIZE], entry[_CHECKSUM_SIZE:]
    if checksum != _checksum(key, body):
        return None
    text_size, ptx_size = _SIZES.unpack_from(body)
    ptx_at = _SIZES.size + text_size
    log, lowered, compiler, stamps = json.loads(body[_SIZES.size : ptx_at])
    ptx, cubin = body[ptx_at : ptx_at + ptx_size], body[ptx_at + ptx_size :]
    return Output(log, lowered, ptx, cubin, compiler, stamps)


def _checksum(key: str, body: bytes) -> bytes:
    return hashlib.sha256(key.encode() + body).digest()


def _folder() -> Path:
    """Raises `RuntimeError` for a user who has no home."""
    if chosen := os.environ.get("GPUSCHED_CACHE_DIR"):
        return Path(chosen).expanduser()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "gpusched"


def _blocks(nbytes: int) -> int:
    return nbytes // _BLOCK_SIZE + 1


def _count(folder: Path, blocks: int) -> None:
    """Add a new entry to the tally, and evict if the cache is full or has not been counted.

    Processes can append to a file with no lock. An eviction reads the whole folder, but it makes
    room for a tenth as many stores, so the mean cost of a store does not grow with the entries.
    """
    with open(folder / _TALLY, "ab", buffering=0) as tally:
        tally.write(bytes(blocks))
        total = tally.tell()
        if total == blocks or total * _BLOCK_SIZE > MAX_BYTES:
            tally.truncate(_evict(folder))


def _evict(folder: Path) -> int:
    """Return the blocks that remain."""
    entries = []
    for path in folder.glob(f"*{_SUFFIX}"):
        with suppress(FileNotFoundError):  # another process is evicting too
            status = path.stat()
            entries.append((status.st_mtime_ns, _blocks(status.st_size), path))
    seen = kept = 0
    for _, blocks, path in sorted(entries, reverse=True):
        seen += blocks
        if seen * _BLOCK_SIZE > MAX_BYTES * _KEPT_FRACTION:
            path.unlink(missing_ok=True)
        else:
            kept = seen
    return kept

"""Choosing code from a fatbin, which holds cubins and PTX for several architectures."""

from __future__ import annotations

import struct
from dataclasses import dataclass, field

from .errors import BackendUnavailable, CompileError

MAGIC = b"\x50\xed\x55\xba"
MAX_UNPACKED_BYTES = 256 << 20

_HEADER = struct.Struct("<6xHQ")
_ENTRY = struct.Struct("<H2xIQI8xI8xQ8xQ")
_PTX, _CUBIN = 1, 2
_LZ4, _ZSTD, _ONE_ARCHITECTURE = 0x2000, 0x8000, 0x100000


@dataclass(frozen=True, slots=True)
class Member:
    """One cubin or PTX. `exact` code, such as that for sm_90a, runs on no other architecture."""

    is_ptx: bool
    architecture: int
    exact: bool
    _compression: int
    _unpacked_size: int
    _payload: memoryview = field(repr=False)

    def __str__(self) -> str:
        family = "compute" if self.is_ptx else "sm"
        return f"{family}_{self.architecture}{'a' if self.exact else ''}"

    def code(self) -> bytes:
        code = self._unpacked() if self._compression else bytes(self._payload)
        return code.rstrip(b"\0") if self.is_ptx else code

    def _unpacked(self) -> bytes:
        if self._unpacked_size > MAX_UNPACKED_BYTES:
            raise _corrupt(f"{self} would exceed {MAX_UNPACKED_BYTES >> 20} MiB")
        try:
            import cramjam
        except ImportError as error:
            raise BackendUnavailable(
                "The fatbin is compressed. Run `pip install cramjam`, or build it with "
                "`nvcc -fatbin --no-compress`."
            ) from error
        packed, code = bytes(self._payload), bytearray(self._unpacked_size)
        try:
            if self._compression == _LZ4:
                return bytes(cramjam.lz4.decompress_block(packed, output_len=len(code)))
            cramjam.zstd.decompress_into(packed, code)
        except (cramjam.DecompressionError, OSError) as error:
            raise _corrupt(f"{self} does not unpack: {error}") from error
        return bytes(code)


def parse_fatbin(data: bytes) -> list[Member]:
    """Its cubins and PTX. What is in neither form, such as LTO code, is left out."""
    if not data.startswith(MAGIC):
        raise _corrupt(f"it starts with {data[:8]!r}")
    members = []
    try:
        at, size = _HEADER.unpack_from(data)
        end = at + size
        if end > len(data):
            raise _corrupt(f"it has {len(data)} bytes but needs {end}")
        while at < end:
            kind, skip, size, packed, architecture, flags, unpacked = _ENTRY.unpack_from(data, at)
            start, at = at + skip, at + skip + size
            if skip < _ENTRY.size or at > end:
                raise _corrupt("one of its parts has an impossible size")
            compression = flags & (_LZ4 | _ZSTD)
            payload = memoryview(data)[start : start + packed if compression else at]
            if kind in (_PTX, _CUBIN):
                exact = bool(flags & _ONE_ARCHITECTURE)
                members.append(
                    Member(kind == _PTX, architecture, exact, compression, unpacked, payload)
                )
    except struct.error as error:
        raise _corrupt("it ends within a header") from error
    return members


def _corrupt(reason: str) -> CompileError:
    return CompileError(
        f"The fatbin is truncated or corrupt ({reason}). Build it again, and copy it as binary."
    )

"""The start of every stream: version, checksum, and how each array travels.

    magic (2 bytes), version (1), CRC-32 of all that follows (4), header length (4),
    the deflated header, arrays that travel RAW, and then the body

A release may add versions, and must go on reading all earlier ones.
"""

import struct
import zlib
from collections.abc import Iterable
from enum import IntEnum

import msgspec
import numpy as np

from testbed.codec.base import Context, StreamError
from testbed.codec.guards import Patch
from testbed.codec.layout import raw_bytes
from testbed.core.delivery import Buffer

MAGIC = b"\xc0\xde"
VERSION = 1
_PREFIX = struct.Struct("<2sBII")
_CHECKED_FROM = _PREFIX.size - 4
_RAW_DEFLATE = -15
MAX_EXPANSION = 2**16
"""Array bytes for each byte of a stream's head. A head is padded to keep within it."""


class Way(IntEnum):
    BODY = 0
    """In the body: through the codec, or as it is if the codec is lossless."""
    ZERO = 1
    """All zero, so not sent."""
    RAW = 2
    """As it is, after the header."""
    INLINE = 3
    """As it is, inside the header and so deflated."""


class Header(msgspec.Struct, array_like=True, omit_defaults=True):
    layout: bytes = b""
    """Empty if it is that of the context's base."""
    ways: bytes = b""
    """A Way for each array. Zeros at the end are left out, here and in `floors`."""
    floors: bytes = b""
    inline: bytes = b""
    patches: dict[int, Patch] = {}
    notes: dict[str, str] = {}
    """For whoever packed the stream: files keep the codec's name and their metadata here."""
    body_is_checked: bool = True


def deflate_header(header: Header, array_bytes: int) -> bytes:
    plain = msgspec.msgpack.encode(header)
    deflated = zlib.compress(plain, 9 if len(plain) < 2**14 else 1, _RAW_DEFLATE)
    return deflated.ljust(array_bytes // MAX_EXPANSION + 1 if header.layout else 0, b"\0")


def prefix(deflated: bytes, checked: Iterable[Buffer], context: Context | None) -> bytes:
    checksum = _checksum([len(deflated).to_bytes(4, "little"), deflated, *checked], context)
    return _PREFIX.pack(MAGIC, VERSION, checksum, len(deflated))


def size_with_prefix(deflated: bytes) -> int:
    return _PREFIX.size + len(deflated)


def read_header(data: memoryview) -> tuple[Header, int]:
    """The header, not yet checked, and where it ends."""
    if data[: len(MAGIC)] != MAGIC[: len(data)] or not data:
        raise StreamError("This is not a codec stream: it does not start as one.")
    if len(data) < _PREFIX.size:
        raise StreamError("The stream is cut short. Copy it again.")
    _, version, _, length = _PREFIX.unpack_from(data)
    if version != VERSION:
        raise StreamError(
            f"The stream has format version {version}, and this release reads {VERSION}. "
            "It is damaged, or it needs a newer testbed."
        )
    stop = _PREFIX.size + length
    try:
        plain = zlib.decompress(data[_PREFIX.size : stop], _RAW_DEFLATE)
        return msgspec.msgpack.decode(plain, type=Header), stop
    except (zlib.error, ValueError, RecursionError, msgspec.MsgspecError) as error:
        raise StreamError(
            "The stream is damaged or cut short: its header is unreadable."
        ) from error


def verify(head: memoryview, checked_body: Iterable[Buffer], context: Context | None) -> None:
    expected = _PREFIX.unpack_from(head)[2]
    if _checksum([head[_CHECKED_FROM:], *checked_body], context) != expected:
        raise StreamError(
            "The stream fails its checksum: it is damaged or cut short, "
            "or it was coded against another base or history, or with another seed."
        )


def _checksum(pieces: Iterable[Buffer], context: Context | None) -> int:
    checksum = zlib.crc32(_fingerprint(context)) if context else 0
    for piece in pieces:
        checksum = zlib.crc32(piece, checksum)
    return checksum


def _fingerprint(context: Context) -> bytes:
    """A sum of each shared array's words: ten times as fast as their CRC, and enough to differ."""
    sums = [
        np.frombuffer(raw_bytes(array), "<u4", array.nbytes // 4).sum(dtype=np.uint32)
        for arrays in (context.base, *context.history)
        for array in arrays.values()
    ]
    return np.array(sums, "<u4").tobytes() + (b"%d" % context.seed if context.seed else b"")

"""Tables as numpy record arrays. A million files cost a few hundred bytes each this way, and kilobytes as objects."""

import binascii
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any, TypeVar

import numpy as np
from xxhash import xxh3_128_digest

Value = TypeVar("Value")
_BLOCK = 1 << 15


def table_of(**columns: np.ndarray) -> np.ndarray:
    table = np.empty(len(next(iter(columns.values()))), [(name, column.dtype) for name, column in columns.items()])
    for name, column in columns.items():
        table[name] = column
    return table


def blocks(array: np.ndarray, size: int = _BLOCK) -> list[np.ndarray]:
    """Views of consecutive rows."""
    return [array[start : start + size] for start in range(0, len(array), size)]


def lists_of(values: Iterable[Value]) -> Iterator[list[Value]]:
    """A block at a time, so that only that many objects are alive at once."""
    remaining = iter(values)
    return iter(lambda: list(islice(remaining, _BLOCK)), [])


def byte_column(values: Iterable[bytes]) -> np.ndarray:
    return np.concatenate([np.array([], "S1"), *(np.array(block, np.bytes_) for block in lists_of(values))])


def values_of(column: np.ndarray) -> Iterator[Any]:
    """As Python values, a block at a time."""
    for block in blocks(column):
        yield from block.tolist()


def hashed(texts: Iterable[str]) -> np.ndarray:
    """Short stand-ins to compare and sort by."""
    return byte_column(xxh3_128_digest(text.encode()) for text in texts).astype("S16")


def from_hex(column: np.ndarray) -> np.ndarray:
    """SHA-256 digests, at half the size."""
    return np.frombuffer(binascii.unhexlify(column.astype("S64", copy=False).view(np.uint8).data), "S32")


def to_hex(column: np.ndarray) -> np.ndarray:
    return np.frombuffer(binascii.hexlify(column.tobytes()), "S64")


def find(haystack: np.ndarray, needles: np.ndarray) -> np.ndarray:
    """Where each needle first occurs, or -1."""
    if not (len(haystack) and len(needles)):
        return np.full(len(needles), -1)
    order = np.argsort(haystack, kind="stable")
    places = order[np.searchsorted(haystack[order], needles).clip(max=len(haystack) - 1)]
    return np.where(haystack[places] == needles, places, -1)


def first_of_each(column: np.ndarray) -> np.ndarray:
    """The positions, in order, at which a value occurs for the first time."""
    return np.sort(np.unique(column, return_index=True)[1])

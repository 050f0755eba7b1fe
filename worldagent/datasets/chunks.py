"""Files that cut across episodes, and which of them continues which."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

# TIME-ID-SUCCESSOR-LENGTH, as the official DreamerV3 names the chunks of its replay.
_DREAMER_NAME = re.compile(r"\d{8}T\d{6}\w*-(\w+)-(\w+)-(\d+)")


class DreamerChunk(NamedTuple):
    id: Path  # with its folder, so that a copy elsewhere is another stream
    successor: Path
    length: int  # Early releases store a whole chunk's rows, of which only these were written.


def dreamer_chunk(path: Path) -> DreamerChunk | None:
    name = _DREAMER_NAME.fullmatch(path.stem)
    return (
        DreamerChunk(path.parent / name[1], path.parent / name[2], int(name[3])) if name else None
    )


def in_stream_order(paths: Iterable[Path]) -> list[Path]:
    """Each DreamerV3 chunk just before its successor, and once, though it was saved as it grew."""
    named = {path: dreamer_chunk(path) for path in paths}
    chunks = sorted(((c.length, c, path) for path, c in named.items() if c))
    left = {chunk.id: (chunk, path) for _, chunk, path in chunks}
    successors = {chunk.successor for chunk, _ in left.values()}
    ordered = [path for path, chunk in named.items() if chunk is None]
    for link in sorted(left, key=lambda each: (each in successors, left[each][1])):
        while link in left:
            chunk, path = left.pop(link)
            ordered.append(path)
            link = chunk.successor
    return ordered


def continues(path: Path, previous: Path) -> bool:
    """For DreamerV3's chunks and our own, which are named START-STOP."""
    if (chunk := dreamer_chunk(path)) and (before := dreamer_chunk(previous)):
        return before.successor == chunk.id
    same_folder = previous.parent == path.parent
    return same_folder and previous.stem.partition("-")[2] == path.stem.partition("-")[0]

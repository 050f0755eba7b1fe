"""The arrays in an npz or HDF5 file. Shapes are known before anything is unpacked."""

import math
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import EllipsisType
from typing import Any, Protocol

import h5py
import numpy as np

from worldagent.errors import UserError, first_line

SUFFIXES = (".npz", ".h5", ".hdf5")
MAX_BYTES_AT_ONCE = 2 * 2**30
MAX_HDF5_BYTES = 64 * 2**30
BLOCK_BYTES = 32 * 2**20
_DAMAGE = (
    OSError, EOFError, ValueError, RuntimeError, zipfile.BadZipFile, zlib.error, LookupError,
    TypeError, AttributeError, AssertionError, ArithmeticError,
)  # fmt: skip


class Array(Protocol):
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    def __getitem__(self, rows: slice | EllipsisType) -> np.ndarray: ...


Arrays = dict[str, Array]


@contextmanager
def open_arrays(path: Path) -> Iterator[Arrays]:
    with naming(path):
        if h5py.is_hdf5(path):
            with h5py.File(path, "r", locking=False) as file:
                yield _hdf5_arrays(file)
        else:
            with zipfile.ZipFile(path) as archive:
                members = [each for each in archive.namelist() if each.endswith(".npy")]
                yield {name.removesuffix(".npy"): _NpzArray(archive, name) for name in members}


class _NamedError(UserError):
    """It names its file already."""


@contextmanager
def naming(path: object) -> Iterator[None]:
    """Gives any fault in reading a file, a ValueError of the caller's too, the innermost name."""
    try:
        yield
    except _NamedError:
        raise
    except UserError as error:
        raise _NamedError(f"{path}: {error}") from None
    except PermissionError:
        raise _NamedError(f"cannot read {path}: permission denied") from None
    except FileNotFoundError:
        raise _NamedError(f"{path} is missing") from None
    except KeyError as error:
        raise _NamedError(f"{path} lacks an entry: {first_line(error)}") from None
    except _DAMAGE as error:
        raise _NamedError(f"{path} is torn or damaged: {first_line(error)}") from None


def check_bytes(size: float, what: str) -> None:
    if size > MAX_BYTES_AT_ONCE:
        limit = MAX_BYTES_AT_ONCE >> 30
        raise UserError(f"{what} would unpack to {size / 2**30:,.1f} GiB; the limit is {limit} GiB")


def check_group(group: h5py.Group) -> None:
    """Of an episode in an HDF5 file, which is read at once and must lead to no other file."""
    links: dict[str, Any] = {}
    group.visititems_links(links.__setitem__)
    size = 0
    for name, link in links.items():
        entry = group[name] if isinstance(link, h5py.HardLink) else None
        is_array = isinstance(entry, h5py.Dataset)
        if entry is None or (is_array and (entry.external or entry.is_virtual)):
            raise UserError(f"{name} is a link to other data, which is not followed")
        size += _bytes(entry.shape, entry.dtype) if is_array else 0
    check_bytes(size, "it")


def own_group(parent: h5py.Group, name: str) -> h5py.Group:
    if not isinstance(link := parent.get(name, getlink=True), h5py.HardLink):
        raise UserError(f"{name} is a link, which is not followed" if link else f"it lacks {name}")
    return parent[name]


def check_unpacked_size(arrays: list[Array]) -> None:
    size = sum(_bytes(array.shape, array.dtype) for array in arrays)
    limit = MAX_BYTES_AT_ONCE if isinstance(arrays[0], _NpzArray) else MAX_HDF5_BYTES
    if size > limit:
        raise UserError(
            f"it would unpack to {size / 2**30:,.1f} GiB; the limit is {limit >> 30} GiB"
        )
    for array in arrays:
        piece = getattr(array, "chunks", None) or array.shape[1:]
        if _bytes(piece, array.dtype) > MAX_BYTES_AT_ONCE:
            raise UserError(f"one of its chunks is over the limit of {MAX_BYTES_AT_ONCE >> 30} GiB")


def blocks(array: Array) -> list[slice]:
    """The rows to read together: all of an npz array, and some megabytes of an HDF5 one."""
    if isinstance(array, _NpzArray):
        return [slice(0, None)]
    rows = max(1, BLOCK_BYTES // _bytes(array.shape[1:], array.dtype))
    return [slice(start, start + rows) for start in range(0, array.shape[0], rows)]


def _bytes(shape: tuple[int, ...], dtype: np.dtype[Any]) -> int:
    return math.prod(shape) * dtype.itemsize


def _hdf5_arrays(file: h5py.File) -> Arrays:
    """Links and external storage would read other files, and so count as absent."""
    stored = {n: file[n] for n in file if isinstance(file.get(n, getlink=True), h5py.HardLink)}
    return {
        name: entry
        for name, entry in stored.items()
        if isinstance(entry, h5py.Dataset)
        and entry.shape
        and not (entry.external or entry.is_virtual)
    }


class _NpzArray:
    def __init__(self, archive: zipfile.ZipFile, member: str) -> None:
        self._archive, self._member = archive, member
        npy = np.lib.format
        with archive.open(member) as file:
            first_version = npy.read_magic(file) == (1, 0)
            read_header = npy.read_array_header_1_0 if first_version else npy.read_array_header_2_0
            self.shape, _, self.dtype = read_header(file)

    def __getitem__(self, rows: slice | EllipsisType) -> np.ndarray:
        with self._archive.open(self._member) as file:
            return np.lib.format.read_array(file, allow_pickle=False)[rows]

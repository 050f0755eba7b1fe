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
_DAMAGE = (OSError, EOFError, ValueError, RuntimeError, zipfile.BadZipFile, zlib.error)


class Array(Protocol):
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    def __getitem__(self, rows: slice | EllipsisType) -> np.ndarray: ...


Arrays = dict[str, Array]


@contextmanager
def open_arrays(path: Path) -> Iterator[Arrays]:
    """Any fault while the file is open, a ValueError of the caller's too, is given its name."""
    try:
        if h5py.is_hdf5(path):
            with h5py.File(path, "r", locking=False) as file:
                yield _hdf5_arrays(file)
        else:
            with zipfile.ZipFile(path) as archive:
                members = [each for each in archive.namelist() if each.endswith(".npy")]
                yield {name.removesuffix(".npy"): _NpzArray(archive, name) for name in members}
    except UserError as error:
        raise UserError(f"{path}: {error}") from None
    except PermissionError:
        raise UserError(f"cannot read {path}: permission denied") from None
    except _DAMAGE as error:
        raise UserError(f"{path} is torn or damaged: {first_line(error)}") from None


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

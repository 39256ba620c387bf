"""Large values, as files."""

import io
from typing import TYPE_CHECKING

from . import _native
from .errors import InvalidInputError

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer


class Blob(io.RawIOBase):
    """One value of a blob column, from `Scan.blobs`: a seekable file, of which only what is asked for is fetched."""

    def __init__(self, blob: _native.Blob) -> None:
        self._blob = blob
        self._position = 0

    @property
    def size(self) -> int:
        return self._blob.size()

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = offset + (self.size if whence == io.SEEK_END else self._position if whence == io.SEEK_CUR else 0)
        if position < 0:
            raise InvalidInputError(f"cannot seek to position {position}")
        self._position = position
        return position

    def readinto(self, buffer: "WriteableBuffer") -> int:
        target = memoryview(buffer).cast("B")
        data = self._take(len(target))
        target[: len(data)] = data
        return len(data)

    def readall(self) -> bytes:
        return self._take(self.size)

    def _take(self, most: int) -> bytes:
        data = self._blob.read(self._position, self._position + most)
        self._position += len(data)
        return data

"""The part of a table that finds it again after a fork or in another process."""

import os
from dataclasses import dataclass
from typing import Any, Protocol, Self

from . import _native
from ._options import Connection
from .errors import NotFoundError


class Origin(Protocol):
    """Where a table came from. It can be pickled."""

    def place(self, is_partitioned: bool = False) -> _native.Place: ...


@dataclass(frozen=True)
class AtPath:
    connection: Connection

    def place(self, is_partitioned: bool = False) -> _native.Place:
        return self.connection.native().place(self.connection.location, is_partitioned)

    def __str__(self) -> str:
        return self.connection.location


@dataclass(frozen=True)
class OnBranch:
    table: Origin
    name: str

    @classmethod
    def of(cls, origin: Origin, name: str) -> Origin:
        table = origin.table if isinstance(origin, cls) else origin
        return table if name == "main" else cls(table, name)

    def place(self, is_partitioned: bool = False) -> _native.Place:
        return self.table.place().branch(self.name)

    def __str__(self) -> str:
        return f"{self.table} on {self.name}"


class Handle:
    def __init__(self, origin: Origin, table: _native.Table) -> None:
        self._origin = origin
        self._open: tuple[int, _native.Table] | None = (os.getpid(), table)
        self._pickled_at: tuple[int, str | None] = (0, None)
        self._pickled_reads: bool | None = None

    def _has_been_read(self) -> bool | None:
        """`None` unless it is a snapshot's."""
        return self._open[1].has_been_read() if self._open else self._pickled_reads

    def _position(self) -> tuple[int, str | None]:
        return self._open[1].position() if self._open else self._pickled_at

    def _native(self) -> _native.Table:
        if self._open is None or self._open[0] != os.getpid():
            position = self._position()
            table = self._origin.place().open(position[0])
            if table.position() != position:
                error = NotFoundError(f"{table.place().url()} was dropped and created again: open it again")
                error.subject = "table"
                raise error
            if (has_been_read := self._has_been_read()) is not None:
                table = table.tracked()
                if has_been_read:
                    table.mark_read()
            self._open = (os.getpid(), table)
        return self._open[1]

    def __copy__(self) -> Self:
        return type(self)(self._origin, self._native().fork())

    def __getstate__(self) -> dict[str, Any]:
        reads = self._has_been_read()
        # What another process reads of a snapshot cannot be seen from here.
        if reads is not None and self._open and self._open[0] == os.getpid():
            self._open[1].mark_read()
        return {"_origin": self._origin, "_open": None, "_pickled_at": self._position(), "_pickled_reads": reads}

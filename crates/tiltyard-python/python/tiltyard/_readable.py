"""The reads of a table, in a transaction or not."""

from abc import ABC, abstractmethod
from collections.abc import Iterable

import pyarrow as pa

from . import _changes
from ._changes import Names, Parameters
from ._options import encode
from ._rows import Capsule
from ._scan import Scan


class Readable(ABC):
    @property
    def schema(self) -> pa.Schema:
        return pa.schema(Capsule(self.__arrow_c_schema__()))

    def scan(
        self,
        columns: Names | None = None,
        *,
        where: str | None = None,
        params: Parameters = None,
        limit: int | None = None,
        fragments: Iterable[int] | None = None,
        use_indices: bool = True,
    ) -> Scan:
        """A query on this version. With `fragments`, workers can share one: see `fragment_ids`."""
        query = {
            "columns": None if columns is None else _changes.names(columns),
            "filter": None if where is None else _changes.binder(params)(where),
            "limit": limit,
            "fragments": None if fragments is None else list(fragments),
            "use_indices": use_indices,
        }
        return self._scan(encode(query))

    def count(self, where: str | None = None, *, params: Parameters = None) -> int:
        return self.scan(where=where, params=params).count()

    def to_arrow(self) -> pa.Table:
        return self.scan().to_arrow()

    def __arrow_c_stream__(self, requested_schema: object | None = None) -> object:
        return self.scan().__arrow_c_stream__()

    @abstractmethod
    def __arrow_c_schema__(self) -> object: ...

    @abstractmethod
    def _scan(self, query: str) -> Scan: ...

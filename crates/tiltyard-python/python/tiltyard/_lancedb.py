"""LanceDB's connection, with a namespace for each table that it opens."""

import sys
from collections.abc import Callable
from typing import Any

from lancedb import Session
from lancedb.namespace import LanceNamespaceDBConnection
from lancedb.table import Table

# LanceDB's classes insist on the decorator, and bring the package where Python lacks it.
if sys.version_info >= (3, 12):
    from typing import override
else:
    from overrides import override


class Connection(LanceNamespaceDBConnection):
    """A commit does not say which handle it is from. With a namespace to itself, the handle of a dropped table is never
    confused with one of its successor. They all share one session, and so their caches."""

    def __init__(self, new_namespace: Callable[[], Any], **arguments: Any) -> None:
        self._new_namespace = new_namespace
        self._arguments = arguments
        self._shared_session = arguments.get("session") or Session.default()
        super().__init__(new_namespace(), **arguments)

    def _for_one_table(self) -> LanceNamespaceDBConnection:
        arguments: dict[str, Any] = self._arguments | {"session": self._shared_session}
        connection = LanceNamespaceDBConnection(self._new_namespace(), **arguments)
        # A table refuses to be pickled if its connection was given a session, since that would be lost.
        connection.session = self.session
        return connection

    @override
    def create_table(self, *arguments: Any, **keywords: Any) -> Table:
        return self._for_one_table().create_table(*arguments, **keywords)

    @override
    def open_table(self, *arguments: Any, **keywords: Any) -> Table:
        return self._for_one_table().open_table(*arguments, **keywords)

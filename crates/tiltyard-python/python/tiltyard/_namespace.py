"""The Lance namespace through which stock LanceDB and pylance commit, with no server."""

import json
import logging
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self

try:
    import lance_namespace as spec
    from lance_namespace.errors import ErrorCode, from_error_code
except ModuleNotFoundError as missing:
    missing.add_note("It comes with LanceDB or pylance: pip install 'tiltyard[lancedb]'")
    raise

from . import _native
from ._catalog import Catalog, connect
from ._options import PerProcess, seconds
from ._table import Table
from .errors import InvalidInputError

if TYPE_CHECKING:
    from lancedb import DBConnection

log = logging.getLogger("tiltyard")

STORAGE_PREFIX = "storage."
PARSERS = {
    "warehouse": str,
    "author": str,
    "commit_mode": str,
    "store": str,
    "deadline": float,
    "max_attempts": int,
    "sync": {"true": True, "false": False}.__getitem__,
}


class Namespace(spec.LanceNamespace):
    """A catalog as a Lance namespace: `lancedb.connect_namespace("tiltyard.Namespace", {"root": ...})`.

    The other properties are the arguments of `connect` as text, with `storage.KEY` for each storage option.
    """

    def __init__(self, root: str, **properties: str) -> None:
        options: dict[str, Any] = {"storage_options": {}}
        for name, text in properties.items():
            try:
                if name.startswith(STORAGE_PREFIX):
                    options["storage_options"][name.removeprefix(STORAGE_PREFIX)] = text
                else:
                    options[name] = PARSERS[name](str(text).lower() if name == "sync" else text)  # type: ignore[operator]
            except (KeyError, ValueError):
                known = ", ".join(["root", *PARSERS, f"{STORAGE_PREFIX}KEY"])
                raise InvalidInputError(
                    f"the property {name!r} is unknown or has a bad value; there are {known}"
                ) from None
        self._attach(connect(root, **options), None, None)

    @classmethod
    def _of(
        cls, catalog: Catalog, *, pinned: Sequence[Table] | None = None, workspace: _native.Namespace | None = None
    ) -> Self:
        namespace = cls.__new__(cls)
        namespace._attach(catalog, pinned, workspace)
        return namespace

    def _attach(self, catalog: Catalog, pinned: Sequence[Table] | None, workspace: _native.Namespace | None) -> None:
        catalog._connection.require_shared()
        self._catalog = catalog
        self._pinned = pinned
        self._workspace = workspace
        self._routes: PerProcess[_native.Namespace] = PerProcess()
        self._native()

    def _native(self) -> _native.Namespace:
        def open_routes() -> _native.Namespace:
            pins = None if self._pinned is None else [table._native() for table in self._pinned]
            return self._catalog._native().namespace(pins)

        return self._workspace or self._routes.get(open_routes)

    def lancedb(self, **arguments: Any) -> "DBConnection":
        """A stock LanceDB connection to this namespace."""
        from lancedb.namespace import LanceNamespaceDBConnection

        from ._lancedb import Connection

        arguments["storage_options"] = self._storage_options() | (arguments.pop("storage_options", None) or {})
        if (properties := self._properties()) is not None:
            arguments |= {"namespace_client_impl": "tiltyard.Namespace", "namespace_client_properties": properties}
        if self._workspace or self._pinned is not None:
            return LanceNamespaceDBConnection(self, **arguments)
        return Connection(self._catalog.namespace, **arguments)

    def _properties(self) -> dict[str, str] | None:
        """What LanceDB rebuilds a pickled table from, if text can say all that this namespace is."""
        options: dict[str, Any] = {"warehouse": self._catalog._warehouse, **self._catalog._connection.options}
        given = {name: value for name, value in options.items() if value is not None}
        if (
            self._workspace
            or self._pinned is not None
            or "lock" in given
            or not isinstance(given.get("store", ""), str)
        ):
            return None
        storage = {STORAGE_PREFIX + name: value for name, value in given.pop("storage_options", {}).items()}
        plain = {name: str(seconds(value) if name == "deadline" else value) for name, value in given.items()}
        return {"root": self._catalog._connection.location} | plain | storage

    def _storage_options(self) -> dict[str, str]:
        given = self._catalog._connection.options.get("storage_options") or {}
        return {name: value for name, value in given.items() if not name.lower().startswith("catalog_")}

    def _call(self, operation: str, request: Any) -> dict[str, Any]:
        fields = request.model_dump()
        code, text = self._native().call(operation, json.dumps(fields))
        if code is None:
            if operation == "describe_table":
                self._mark_read(fields["id"])
            return dict(json.loads(text))
        if code == ErrorCode.TABLE_NOT_FOUND:
            # LanceDB goes by these words.
            text = f"Table not found: {text}"
        # Neither client passes on why a commit was refused.
        if operation == "create_table_version" and code != ErrorCode.CONCURRENT_MODIFICATION:
            log.warning("version %s of table %s failed: %s", fields["version"], ".".join(fields["id"]), text)
        raise from_error_code(code, text)

    def _mark_read(self, name: list[str]) -> None:
        """What the client does with a snapshot's table is not seen here."""
        for table in (table._native() for table in self._pinned or []):
            if table.place().id() == name:
                table.mark_read()

    def _locate(self, operation: str, request: Any) -> dict[str, Any]:
        return self._call(operation, request) | {"storage_options": self._storage_options() or None}

    def namespace_id(self) -> str:
        return f"tiltyard:{self._catalog._connection.location}"

    def describe_table(self, request: Any) -> Any:
        return spec.DescribeTableResponse.from_dict(self._locate("describe_table", request))

    def declare_table(self, request: Any) -> Any:
        return spec.DeclareTableResponse.from_dict(self._locate("declare_table", request))

    def create_table_version(self, request: Any) -> Any:
        answer = self._call("create_table_version", request)
        log.debug("took version %s of table %s", answer["version"]["version"], ".".join(request.model_dump()["id"]))
        return spec.CreateTableVersionResponse.from_dict(answer)

    def namespace_exists(self, request: Any) -> Any:
        return spec.NamespaceExistsResponse.from_dict(self._call("namespace_exists", request))

    def table_exists(self, request: Any) -> Any:
        return spec.TableExistsResponse.from_dict(self._call("table_exists", request))

    def list_namespaces(self, request: Any) -> Any:
        return spec.ListNamespacesResponse.from_dict(self._call("list_namespaces", request))

    def describe_namespace(self, request: Any) -> Any:
        return spec.DescribeNamespaceResponse.from_dict(self._call("describe_namespace", request))

    def create_namespace(self, request: Any) -> Any:
        return spec.CreateNamespaceResponse.from_dict(self._call("create_namespace", request))

    def drop_namespace(self, request: Any) -> Any:
        return spec.DropNamespaceResponse.from_dict(self._call("drop_namespace", request))

    def list_tables(self, request: Any) -> Any:
        return spec.ListTablesResponse.from_dict(self._call("list_tables", request))

    def register_table(self, request: Any) -> Any:
        return spec.RegisterTableResponse.from_dict(self._call("register_table", request))

    def rename_table(self, request: Any) -> Any:
        return spec.RenameTableResponse.from_dict(self._call("rename_table", request))

    def deregister_table(self, request: Any) -> Any:
        return spec.DeregisterTableResponse.from_dict(self._call("deregister_table", request))

    def drop_table(self, request: Any) -> Any:
        return spec.DropTableResponse.from_dict(self._call("drop_table", request))

    def list_table_versions(self, request: Any) -> Any:
        return spec.ListTableVersionsResponse.from_dict(self._call("list_table_versions", request))

    def describe_table_version(self, request: Any) -> Any:
        return spec.DescribeTableVersionResponse.from_dict(self._call("describe_table_version", request))

    def batch_delete_table_versions(self, request: Any) -> Any:
        return spec.BatchDeleteTableVersionsResponse.from_dict(self._call("batch_delete_table_versions", request))

    def batch_create_table_versions(self, request: Any) -> Any:
        return spec.BatchCreateTableVersionsResponse.from_dict(self._call("batch_create_table_versions", request))

    def __repr__(self) -> str:
        return f"<tiltyard.Namespace {self._catalog._connection.location}>"

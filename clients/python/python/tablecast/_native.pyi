from collections.abc import ItemsView, Iterable, Iterator, KeysView, Mapping, ValuesView
from datetime import date, time
from decimal import Decimal
from os import PathLike
from pathlib import Path
from typing import Any, SupportsIndex, TypeAlias, final
from uuid import UUID

from typing_extensions import Self

__all__ = [
    "Change",
    "Changes",
    "Dataset",
    "Index",
    "Row",
    "Rows",
    "Table",
    "Update",
    "View",
    "Watch",
    "build_fixture",
    "open",
]

_Part: TypeAlias = (
    SupportsIndex | float | Decimal | str | bytes | bytearray | UUID | date | time | None
)
_Key: TypeAlias = _Part | tuple[_Part, ...]

def open(dataset: str | PathLike[str]) -> Dataset:
    """Opens a dataset by its name, under TABLECAST_DIR or /var/run/tablecast, or by a path."""

def build_fixture(fixture: str | PathLike[str], directory: str | PathLike[str]) -> str: ...

@final
class Dataset:
    """A live copy. Open it once, and share it between threads and forked processes."""

    @property
    def directory(self) -> Path: ...
    def view(self) -> View:
        """The newest version of every table. Take one for each request."""

    def age(self) -> float:
        """Seconds since the database was last known to be in the copy's state."""

    def wait_for_version(self, version: str, timeout: float | None) -> View:
        """A view of this version or a later one, within so many seconds."""

    def wait_for_lsn(self, lsn: str | int, timeout: float | None) -> View:
        """A view with every commit up to this LSN, within so many seconds."""

    def watch(self, table: str, *tables: str) -> Watch:
        """Follows these tables from now on."""

@final
class View:
    """One state that the database had, across all tables."""

    @property
    def version(self) -> str:
        """The name of this state, the same in every pod. The texts sort as the states do."""

    @property
    def closed(self) -> bool: ...
    def table(self, name: str) -> Table:
        """The table with this name, written as in SQL."""

    def tables(self) -> list[Table]: ...
    def close(self) -> None:
        """Lets go of the files. The view's tables and rows then raise ClosedError."""

    def __enter__(self) -> Self: ...
    def __exit__(self, *_exception: object) -> None: ...

@final
class Table:
    """A table in a view. A key is one value, or a tuple."""

    @property
    def name(self) -> str: ...
    @property
    def columns(self) -> dict[str, str]:
        """Each column's type, by its name."""

    @property
    def key_columns(self) -> tuple[str, ...]: ...
    def get(self, key: _Key) -> Row | None: ...
    def get_many(self, keys: Iterable[_Key]) -> list[Row | None]:
        """A row or None for each key. Faster than a loop, because the cache misses overlap."""

    def index(self, name: str) -> Index: ...
    def scan(self, *, reverse: bool = False) -> Rows: ...
    def prefix(self, key: _Key, *, reverse: bool = False) -> Rows:
        """The rows whose keys start with these columns."""

    def starts_with(self, key: _Key, *, reverse: bool = False) -> Rows:
        """As prefix, but the last column need only start with the text."""

    def range(
        self,
        start: _Key = None,
        stop: _Key = None,
        *,
        include_start: bool = True,
        include_stop: bool = False,
        reverse: bool = False,
    ) -> Rows:
        """The rows from start to stop, where None is an open end."""

    def __len__(self) -> int: ...
    def __contains__(self, key: _Key, /) -> bool: ...
    def __iter__(self) -> Rows: ...

@final
class Index:
    """A table's rows, ordered by the indexed columns, with nulls last, and then by its key."""

    def get(self, key: _Key, *, reverse: bool = False) -> Rows:
        """The rows with these values in the leading columns. None finds the nulls."""

    def scan(self, *, reverse: bool = False) -> Rows: ...
    def prefix(self, key: _Key, *, reverse: bool = False) -> Rows: ...
    def starts_with(self, key: _Key, *, reverse: bool = False) -> Rows: ...
    def range(
        self,
        start: _Key = None,
        stop: _Key = None,
        *,
        include_start: bool = True,
        include_stop: bool = False,
        reverse: bool = False,
    ) -> Rows: ...
    def __iter__(self) -> Rows: ...

@final
class Rows:
    def __iter__(self) -> Self: ...
    def __next__(self) -> Row: ...

@final
class Row(Mapping[str, Any]):
    """A row, which reads a column when asked for it. The values outlive the view."""

    def text(self, column: str) -> str | None:
        """PostgreSQL's text for a column of any type."""

    def to_dict(self) -> dict[str, Any]:
        """A copy that outlives the view."""

    def get(self, column: str, default: Any = None, /) -> Any: ...
    def keys(self) -> KeysView[str]: ...
    def values(self) -> ValuesView[Any]: ...
    def items(self) -> ItemsView[str, Any]: ...
    def __getitem__(self, column: str, /) -> Any: ...
    def __len__(self) -> int: ...
    def __iter__(self) -> Iterator[str]: ...

@final
class Watch:
    """An iterator of updates, which ends when the watch is closed, from any thread."""

    def view(self) -> View:
        """A view of the state that the next update is compared with."""

    def next(self, timeout: float | None = None) -> Update | None:
        """The next update, if there is one within so many seconds. It closes the one before."""

    def close(self) -> None: ...
    def __iter__(self) -> Self: ...
    def __next__(self) -> Update: ...
    def __enter__(self) -> Self: ...
    def __exit__(self, *_exception: object) -> None: ...

@final
class Update:
    """A state in which watched rows differ. It is open until the next one is asked for."""

    @property
    def version(self) -> str: ...
    def view(self) -> View:
        """A view of the new state, which stays open on its own."""

    def changes(self) -> Changes: ...

@final
class Changes:
    def __iter__(self) -> Self: ...
    def __next__(self) -> Change: ...

@final
class Change:
    """One row that differs. An insert has no old row, and a delete no new one."""

    @property
    def table(self) -> str:
        """The table's name with its schema, such as "public.products"."""

    @property
    def key(self) -> tuple[Any, ...]: ...
    @property
    def old(self) -> Row | None: ...
    @property
    def new(self) -> Row | None: ...

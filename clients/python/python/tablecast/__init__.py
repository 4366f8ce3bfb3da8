"""Reads a live, memory-mapped copy of PostgreSQL tables.

catalog = tablecast.open("catalog")
with catalog.view() as view:
    price = view.table("products").get(42)["price"]
"""

from collections.abc import Mapping

from ._errors import (
    BadKeyError,
    ClosedError,
    DamagedError,
    Error,
    FixtureError,
    IoError,
    NotReadyError,
    UnknownFormatError,
    UnknownNameError,
    UnrepresentableError,
    WaitTimeoutError,
)
from ._native import Change, Changes, Dataset, Index, Row, Rows, Table, Update, View, Watch, open

__all__ = [
    "BadKeyError",
    "Change",
    "Changes",
    "ClosedError",
    "DamagedError",
    "Dataset",
    "Error",
    "FixtureError",
    "Index",
    "IoError",
    "NotReadyError",
    "Row",
    "Rows",
    "Table",
    "UnknownFormatError",
    "UnknownNameError",
    "UnrepresentableError",
    "Update",
    "View",
    "WaitTimeoutError",
    "Watch",
    "open",
]

Mapping.register(Row)

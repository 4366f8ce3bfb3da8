"""Copies for an application's tests, with no database or cluster."""

from os import PathLike
from pathlib import Path

from . import _native

__all__ = ["build"]


def build(fixture: str | PathLike[str], directory: str | PathLike[str]) -> _native.Dataset:
    """Writes the tables of a fixture file to a directory, and opens it.

    A copy that is there is replaced by a later version, which its readers and watches see.
    """
    _native.build_fixture(fixture, directory)
    return _native.open(Path(directory).absolute())

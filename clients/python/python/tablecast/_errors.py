"""The exceptions. Their messages never hold a row's values."""


class Error(Exception):
    """The base of all of Tablecast's exceptions."""


class NotReadyError(Error):
    """The directory has no copy yet, or one from before a reboot."""


class UnknownNameError(Error, KeyError):
    """The copy has no table, column or index of that name."""

    def __str__(self) -> str:
        # KeyError would put the message in quotes.
        return Error.__str__(self)


class BadKeyError(Error, ValueError):
    """A key has the wrong number of parts, or a part does not suit its column."""


class UnrepresentableError(Error, ValueError):
    """The value does not fit its column's Python type. `Row.text` reads it."""


class WaitTimeoutError(Error, TimeoutError):
    """A wait ran out of time."""


class ClosedError(Error, ValueError):
    """The view, update or watch has been closed."""


class UnknownFormatError(Error):
    """The sidecar writes another version of the format."""


class DamagedError(Error):
    """A file is not what the sidecar wrote."""


class IoError(Error, OSError):
    """The operating system refused, for example a permission."""


class FixtureError(Error):
    """A fixture has a mistake, or its copy cannot be written."""

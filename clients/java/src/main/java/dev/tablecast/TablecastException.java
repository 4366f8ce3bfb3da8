package dev.tablecast;

/** What went wrong in a read. Its message never holds a row's values. */
public final class TablecastException extends RuntimeException {
  private static final long serialVersionUID = 1;

  /** The kinds of failure. */
  public enum Kind {
    /** The directory has no copy yet, or one from before a reboot. */
    NOT_READY,
    /** The sidecar writes another version of the format. */
    UNKNOWN_FORMAT,
    /** A file is not what the sidecar wrote. */
    DAMAGED,
    /** The operating system refused something. */
    IO,
    /** There is no such table, column or index. */
    UNKNOWN_NAME,
    /** A column cannot be read as the type asked for. */
    WRONG_TYPE,
    /** A key has the wrong number of parts, or one that does not suit its column. */
    BAD_KEY,
    /** A cell is null, and the type asked for is primitive. */
    NULL,
    /** A cell holds what the type cannot express, such as an infinite date. */
    UNREPRESENTABLE,
    /** The dataset, view or watch has been closed. */
    CLOSED,
    /** An argument, such as a version, is malformed. */
    INVALID,
    /** A bug in the library. */
    INTERNAL
  }

  private final Kind kind;

  TablecastException(Kind kind, String message) {
    super(message);
    this.kind = kind;
  }

  /** Which kind of failure this is. */
  public Kind kind() {
    return kind;
  }
}

package dev.tablecast;

/** Finds a table's rows by other columns. It orders them by those, nulls last, and then by the table's key. */
public final class Index<R> {
  final Table<R> table;
  /** Null for the table's own key. */
  final String name;

  Index(Table<R> table, String name) {
    this.table = table;
    this.name = name;
  }

  /** Every row. */
  public Rows<R> scan() {
    return get();
  }

  /** The rows with these values in the indexed columns, or in the leading ones. Null finds nulls. */
  public Rows<R> get(Object... values) {
    return new Rows<>(this, Native.PREFIX, Bound.inclusive(values), Bound.unbounded(), false);
  }

  /** As {@link #get}, but the last part is text that its column need only start with. */
  public Rows<R> startsWith(Object... leading) {
    return new Rows<>(this, Native.STARTS_WITH, Bound.inclusive(leading), Bound.unbounded(), false);
  }

  /** The rows whose values lie between two bounds. An open end does not take in the nulls. */
  public Rows<R> range(Bound start, Bound end) {
    return new Rows<>(this, Native.RANGE, start, end, false);
  }
}

package dev.tablecast;

import java.lang.ref.Reference;
import java.util.ArrayList;
import java.util.Collection;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Optional;
import java.util.function.Function;

/**
 * A table in a view, whose rows are read as a {@link Row} or a record.
 *
 * <p>A key is its parts, or one list of them. A part is an integer, float, Boolean, BigDecimal, BigInteger,
 * UUID, byte[], LocalDate, LocalTime, LocalDateTime, Instant, OffsetDateTime or ZonedDateTime, for a column of
 * that kind; or a String, which is read as a value of any column's type.
 */
public final class Table<R> {
  final View view;
  final Selection selection;
  final Function<Row, R> reader;

  Table(View view, Selection selection, Function<Row, R> reader) {
    this.view = view;
    this.selection = selection;
    this.reader = reader;
  }

  /** The table's name, with its schema. */
  public String name() {
    return selection.table;
  }

  /** Describes the columns that the rows have. */
  public List<Column> columns() {
    return selection.columns;
  }

  /** The names of each index's columns, by the index's name. */
  public Map<String, List<String>> indexes() {
    Page page = view.page((out, capacity) -> Native.indexes(view.id, selection.address, out, capacity));
    Reference.reachabilityFence(this);
    Map<String, List<String>> indexes = new LinkedHashMap<>();
    for (int at = 0; at < page.rows(); at++) {
      indexes.computeIfAbsent(page.string(2 * at), name -> new ArrayList<>()).add(page.string(2 * at + 1));
    }
    return indexes;
  }

  /** The number of rows. */
  public long count() {
    long count = Native.rowCount(view.id, selection.address);
    Reference.reachabilityFence(this);
    return count;
  }

  /** The row with this key. */
  public Optional<R> get(long key) {
    Row row = new Row();
    return getInto(row, key) ? Optional.of(reader.apply(row)) : Optional.empty();
  }

  /** The row with this key. */
  public Optional<R> get(Object... key) {
    Row row = new Row();
    return getInto(row, key) ? Optional.of(reader.apply(row)) : Optional.empty();
  }

  /**
   * Overwrites a row with the one that has this key, or empties it and returns false. It allocates nothing once
   * the row is large enough. No other thread may be using the row.
   */
  public boolean getInto(Row row, long key) {
    try (Scratch scratch = Scratch.take()) {
      scratch.arguments.setBits(0, Native.INT8, key);
      return fetch(row, scratch, 1);
    }
  }

  /** As {@link #getInto(Row, long)}, for a key of two integers. */
  public boolean getInto(Row row, long first, long second) {
    try (Scratch scratch = Scratch.take()) {
      scratch.arguments.setBits(0, Native.INT8, first);
      scratch.arguments.setBits(1, Native.INT8, second);
      return fetch(row, scratch, 2);
    }
  }

  /** As {@link #getInto(Row, long)}, for any key. */
  public boolean getInto(Row row, Object... key) {
    Object[] parts = Arguments.parts(key);
    try (Scratch scratch = Scratch.take()) {
      scratch.arguments.reset(parts.length);
      scratch.arguments.setAll(0, parts);
      return fetch(row, scratch, parts.length);
    }
  }

  private boolean fetch(Row row, Scratch scratch, int parts) {
    long outcome;
    do {
      outcome = Native.get(view.id, selection.address, scratch.arguments.address, parts, scratch.out, scratch.capacity);
    } while (!scratch.fitted(outcome));
    Reference.reachabilityFence(this);
    return row.refill(selection, scratch);
  }

  /** The row for each key, in one native call. On a large table it is several times faster than a loop. */
  public List<Optional<R>> getMany(long... keys) {
    Page page;
    try (Scratch scratch = Scratch.take()) {
      scratch.arguments.reset(keys.length);
      for (int at = 0; at < keys.length; at++) {
        scratch.arguments.setBits(at, Native.INT8, keys[at]);
      }
      page = fetchMany(scratch, 1, keys.length);
    }
    return results(page);
  }

  /** As {@link #getMany(long...)}. Each key is its one part, or a list of its parts. */
  public List<Optional<R>> getMany(Collection<?> keys) {
    Object[] all = keys.toArray();
    int parts = all.length > 0 && all[0] instanceof List<?> first ? first.size() : 1;
    Page page;
    try (Scratch scratch = Scratch.take()) {
      scratch.arguments.reset((long) parts * all.length);
      for (int at = 0; at < all.length; at++) {
        Object[] key = Arguments.parts(new Object[] {all[at]});
        if (key.length != parts) {
          throw Arguments.badKey("key " + (at + 1) + " has " + key.length + " parts, and the first has " + parts);
        }
        scratch.arguments.setAll(at * parts, key);
      }
      page = fetchMany(scratch, parts, all.length);
    }
    return results(page);
  }

  private Page fetchMany(Scratch scratch, int parts, int count) {
    long keys = scratch.arguments.address;
    Page page = scratch.page((out, capacity) -> Native.getMany(view.id, selection.address, keys, parts, count, out, capacity));
    Reference.reachabilityFence(this);
    return page;
  }

  private List<Optional<R>> results(Page page) {
    List<Optional<R>> batch = new Batch<>(selection, reader, page);
    // A record is built once, and any error shows now. A Row cannot fail, and costs least if made on demand.
    return reader == View.AS_ROW ? batch : List.copyOf(batch);
  }

  /** Every row, in key order. */
  public Rows<R> scan() {
    return prefix();
  }

  /** The rows whose keys start with these columns. */
  public Rows<R> prefix(Object... leading) {
    return new Index<>(this, null).get(leading);
  }

  /** As {@link #prefix}, but the last part is text that its column need only start with. */
  public Rows<R> startsWith(Object... leading) {
    return new Index<>(this, null).startsWith(leading);
  }

  /** The rows whose keys lie between two bounds. */
  public Rows<R> range(Bound start, Bound end) {
    return new Index<>(this, null).range(start, end);
  }

  /** The index with this name. If there is none, reading its rows fails. */
  public Index<R> index(String name) {
    return new Index<>(this, Objects.requireNonNull(name));
  }
}

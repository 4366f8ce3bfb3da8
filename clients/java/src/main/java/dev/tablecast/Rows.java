package dev.tablecast;

import java.lang.ref.Reference;
import java.util.ArrayList;
import java.util.Iterator;
import java.util.List;
import java.util.Optional;
import java.util.Spliterator;
import java.util.Spliterators;
import java.util.stream.Stream;
import java.util.stream.StreamSupport;

/** The rows that a scan will find. Each iteration reads them anew, a page at a time. */
public final class Rows<R> implements Iterable<R> {
  /** Short, for callers that stop early. */
  private static final int FIRST_PAGE = 32;

  private final Index<R> index;
  private final int kind;
  private final Bound start;
  private final Bound end;
  private final boolean reverse;

  Rows(Index<R> index, int kind, Bound start, Bound end, boolean reverse) {
    this.index = index;
    this.kind = kind;
    this.start = start;
    this.end = end;
    this.reverse = reverse;
  }

  /** The same rows in the opposite order. */
  public Rows<R> reversed() {
    return new Rows<>(index, kind, start, end, !reverse);
  }

  @Override
  public Iterator<R> iterator() {
    return open(FIRST_PAGE);
  }

  /** The rows as a stream. */
  public Stream<R> stream() {
    Cursor<R> cursor = open(FIRST_PAGE);
    Spliterator<R> rows = Spliterators.spliteratorUnknownSize(cursor, Spliterator.ORDERED | Spliterator.NONNULL);
    return StreamSupport.stream(rows, false).onClose(cursor::close);
  }

  /** All the rows. */
  public List<R> toList() {
    List<R> rows = new ArrayList<>();
    open(Cursor.PAGE).forEachRemaining(rows::add);
    return rows;
  }

  /** The first row, if there is one. */
  public Optional<R> first() {
    Cursor<R> cursor = open(1);
    cursor.close();
    return cursor.hasNext() ? Optional.of(cursor.next()) : Optional.empty();
  }

  private Cursor<R> open(int limit) {
    Table<R> table = index.table;
    try (Scratch scratch = Scratch.take()) {
      Arguments arguments = scratch.arguments;
      arguments.reset(start.parts.length + end.parts.length);
      arguments.setAll(0, start.parts);
      arguments.setAll(start.parts.length, end.parts);
      long name = index.name == null ? 0 : arguments.name(index.name);
      Page first = scratch.page((out, capacity) -> Native.scan(table.view.id, table.selection.address, kind, reverse,
          start.exclusive, end.exclusive, name, arguments.address, start.parts.length, end.parts.length, limit, out,
          capacity));
      return new Cursor<>(table.view, first, table.selection.stride,
          (page, at) -> table.reader.apply(new Row(table.selection, page, at)));
    } finally {
      Reference.reachabilityFence(table);
    }
  }
}

package dev.tablecast;

import java.lang.ref.Reference;
import java.util.Collections;
import java.util.Iterator;
import java.util.List;
import java.util.NoSuchElementException;
import java.util.Optional;

/** The changes of some tables, one table after another. */
final class Changes implements Iterator<Change> {
  private final View view;
  private final View old;
  private final Iterator<String> tables;
  private Iterator<Change> current = Collections.emptyIterator();

  Changes(View view, View old, List<String> tables) {
    this.view = view;
    this.old = old;
    this.tables = tables.iterator();
  }

  @Override
  public boolean hasNext() {
    while (!current.hasNext() && tables.hasNext()) {
      current = open(tables.next());
    }
    return current.hasNext();
  }

  @Override
  public Change next() {
    if (!hasNext()) {
      throw new NoSuchElementException();
    }
    return current.next();
  }

  private Iterator<Change> open(String table) {
    Selection before = old.selectionIfAny(table);
    Selection after = view.selectionIfAny(table);
    if (before == null && after == null) {
      return Collections.emptyIterator();
    }
    Page first = view.page((out, capacity) ->
        Native.changes(view.id, address(after), old.id, address(before), Cursor.PAGE, out, capacity));
    Reference.reachabilityFence(old);
    return new Cursor<>(view, first, stride(before) + stride(after),
        (page, at) -> new Change(table, row(before, page, at), row(after, page, at + stride(before))));
  }

  private static long address(Selection side) {
    return side == null ? 0 : side.address;
  }

  private static int stride(Selection side) {
    return side == null ? 0 : side.stride;
  }

  private static Optional<Row> row(Selection side, byte[] page, int at) {
    boolean absent = side == null || Values.form(page, at) == Native.ABSENT;
    return absent ? Optional.empty() : Optional.of(new Row(side, page, at));
  }
}

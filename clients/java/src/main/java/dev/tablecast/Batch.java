package dev.tablecast;

import java.util.AbstractList;
import java.util.Objects;
import java.util.Optional;
import java.util.RandomAccess;
import java.util.function.Function;

/** What the keys of a batch found, read from its page on demand. */
final class Batch<R> extends AbstractList<Optional<R>> implements RandomAccess {
  private final Selection selection;
  private final Function<Row, R> reader;
  private final Page page;

  Batch(Selection selection, Function<Row, R> reader, Page page) {
    this.selection = selection;
    this.reader = reader;
    this.page = page;
  }

  @Override
  public int size() {
    return page.rows();
  }

  @Override
  public Optional<R> get(int index) {
    int at = Objects.checkIndex(index, size()) * selection.stride;
    boolean absent = Values.form(page.data(), at) == Native.ABSENT;
    return absent ? Optional.empty() : Optional.of(reader.apply(new Row(selection, page.data(), at)));
  }
}

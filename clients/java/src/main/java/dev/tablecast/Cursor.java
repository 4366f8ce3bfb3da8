package dev.tablecast;

import java.util.Iterator;
import java.util.NoSuchElementException;

/** Goes through the pages of a scan. If it is left unfinished, closing its view frees it. */
final class Cursor<T> implements Iterator<T> {
  /** The rows of each page but the first. */
  static final int PAGE = 512;

  /** Reads the row at an offset. */
  interface Reader<T> {
    T read(byte[] page, int at);
  }

  private final View view;
  private final int stride;
  private final Reader<T> reader;
  private Page page;
  private int row;

  Cursor(View view, Page first, int stride, Reader<T> reader) {
    this.view = view;
    this.stride = stride;
    this.reader = reader;
    page = first;
  }

  @Override
  public boolean hasNext() {
    return row < page.rows() || page.cursor() != 0;
  }

  @Override
  public T next() {
    if (row == page.rows()) {
      if (page.cursor() == 0) {
        throw new NoSuchElementException();
      }
      page = view.page((out, capacity) -> Native.next(view.id, page.cursor(), PAGE, out, capacity));
      row = 0;
    }
    return reader.read(page.data(), row++ * stride);
  }

  void close() {
    if (page.cursor() != 0) {
      Native.closeCursor(view.id, page.cursor());
    }
  }
}

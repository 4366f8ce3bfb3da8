package dev.tablecast;

import java.util.List;

/** A view in which some watched rows differ from the view before. Closing it closes both. */
public final class Update implements AutoCloseable {
  private final View view;
  private final View previous;
  private final List<String> tables;

  Update(View view, View previous, List<String> tables) {
    this.view = view;
    this.previous = previous;
    this.tables = tables;
  }

  /** The new view. */
  public View view() {
    return view;
  }

  /** A view with the watched rows as the last update left them. */
  public View previous() {
    return previous;
  }

  /** The watched rows that differ between the two views, table by table and in key order. */
  public Iterable<Change> changes() {
    return () -> new Changes(view, previous, tables);
  }

  @Override
  public void close() {
    view.close();
    previous.close();
  }
}

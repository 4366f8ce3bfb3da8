package dev.tablecast;

import java.util.List;
import java.util.Optional;

/**
 * One row that differs between two views.
 *
 * @param table the table's name with its schema, such as {@code public.products}
 * @param oldRow empty for an insert
 * @param newRow empty for a delete
 */
public record Change(String table, Optional<Row> oldRow, Optional<Row> newRow) {
  /** The row's key, in the types of {@link Row#getObject} but with an array as text. {@link Table#get} takes it. */
  public List<Object> key() {
    return newRow.or(this::oldRow).orElseThrow().key();
  }
}

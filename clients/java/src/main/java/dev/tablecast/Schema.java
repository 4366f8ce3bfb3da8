package dev.tablecast;

import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.function.Supplier;

/** Remembers what has been worked out for the views that share a schema. */
final class Schema {
  /** Past this many selections, which only names from outside a program reach, no more are remembered. */
  private static final int REMEMBERED = 1024;

  final long id;
  private final Map<Object, Selection> selections = new ConcurrentHashMap<>();

  Schema(long id) {
    this.id = id;
  }

  Selection remember(Object key, Supplier<Selection> find) {
    Selection selection = selections.get(key);
    if (selection == null) {
      selection = find.get();
      if (selections.size() < REMEMBERED) {
        selections.put(key, selection);
      }
    }
    return selection;
  }
}

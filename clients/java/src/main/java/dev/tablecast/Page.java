package dev.tablecast;

import static dev.tablecast.Native.VALUE_SIZE;

/** A copy of one call's result: its rows' values, and then their contents. */
record Page(byte[] data, int rows, long cursor) {
  /** The page's nth value, which is text. */
  String string(int value) {
    return Values.string(data, value * VALUE_SIZE);
  }
}

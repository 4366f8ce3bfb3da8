package dev.tablecast;

/** One end of a range. With fewer parts than the key has, it stands for all keys that start with them. */
public final class Bound {
  private static final Bound UNBOUNDED = inclusive();

  final Object[] parts;
  final boolean exclusive;

  private Bound(Object[] key, boolean exclusive) {
    parts = Arguments.parts(key).clone();
    this.exclusive = exclusive;
  }

  /** A bound that takes in its key. */
  public static Bound inclusive(Object... key) {
    return new Bound(key, false);
  }

  /** A bound that leaves out its key. */
  public static Bound exclusive(Object... key) {
    return new Bound(key, true);
  }

  /** An open end. */
  public static Bound unbounded() {
    return UNBOUNDED;
  }
}

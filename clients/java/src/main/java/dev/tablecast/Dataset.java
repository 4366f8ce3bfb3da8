package dev.tablecast;

import java.lang.ref.Cleaner;
import java.lang.ref.Reference;
import java.nio.file.Path;
import java.time.Duration;
import java.time.temporal.ChronoUnit;
import java.util.List;
import java.util.concurrent.TimeoutException;
import java.util.function.Predicate;

/**
 * A live, memory-mapped copy of PostgreSQL tables. Open it once, and share it between threads.
 *
 * <pre>{@code
 * Dataset catalog = Dataset.open("catalog");
 * try (View view = catalog.view()) {
 *   Optional<Product> product = view.table("products", Product.class).get(42);
 * }
 * }</pre>
 */
public final class Dataset implements AutoCloseable {
  final long id;
  final Waiting waiting;
  private final Cleaner.Cleanable cleanable;
  private volatile Schema schema = new Schema(0);

  private Dataset(long id) {
    this.id = id;
    waiting = new Waiting(id);
    cleanable = Native.CLEANER.register(this, () -> Native.close(id));
  }

  /**
   * Opens a dataset by its name, under {@code TABLECAST_DIR} or else {@code /var/run/tablecast}. A name
   * with a slash in it is a path.
   */
  public static Dataset open(String name) {
    try (Scratch scratch = Scratch.take()) {
      return new Dataset(Native.open(scratch.arguments.names(List.of(name))));
    }
  }

  /** Opens the copy in a directory. */
  public static Dataset open(Path directory) {
    return open(directory.toAbsolutePath().toString());
  }

  /** The newest version of every table. Take one for each request, and close it. */
  public View view() {
    return viewIf(scratch -> Native.openView(id, scratch.out));
  }

  /**
   * The time since the database was last known to be in the copy's state. It grows during an outage, and
   * not when the database is merely idle.
   */
  public Duration age() {
    try {
      return Duration.of(Native.age(id), ChronoUnit.MICROS);
    } finally {
      Reference.reachabilityFence(this);
    }
  }

  /**
   * Waits for a view of this version or a later one. Pass {@link View#version} from pod to pod, and a
   * client never goes back in time.
   */
  public View waitForVersion(String version, Duration timeout) throws InterruptedException, TimeoutException {
    return waitFor(version, timeout, scratch -> Native.viewFrom(id, scratch.arguments.names(List.of(version)), scratch.out));
  }

  /**
   * Waits for a view that has every commit up to an LSN, such as {@code 0/16B3748}. To read your own write,
   * commit it, and then get the LSN with {@code SELECT pg_logical_emit_message(true, 'tablecast', '')}.
   */
  public View waitForLsn(String lsn, Duration timeout) throws InterruptedException, TimeoutException {
    return waitFor(lsn, timeout, scratch -> Native.viewThrough(id, scratch.arguments.names(List.of(lsn)), scratch.out));
  }

  private View waitFor(String goal, Duration timeout, Predicate<Scratch> take)
      throws InterruptedException, TimeoutException {
    View view = waiting.until(timeout, () -> viewIf(take));
    if (view == null) {
      throw new TimeoutException("the copy did not reach " + goal + " within " + timeout + "; its age is " + age());
    }
    return view;
  }

  /** Watches some tables from now on. */
  public Watch watch(String... tables) {
    return new Watch(this, List.of(tables));
  }

  /** The view that a call writes, if it says that it did. */
  View viewIf(Predicate<Scratch> take) {
    try (Scratch scratch = Scratch.take()) {
      return take.test(scratch) ? adopt(scratch, 0) : null;
    } finally {
      Reference.reachabilityFence(this);
    }
  }

  /** Owns the tablecast_view at an offset. */
  View adopt(Scratch scratch, int at) {
    Schema known = schema;
    if (known.id != scratch.word(at + 8)) {
      schema = known = new Schema(scratch.word(at + 8));
    }
    return new View(scratch.word(at), known, scratch.word(at + 16), scratch.word(at + 24));
  }

  /** Ends the dataset's waits and those of its watches. Its views stay open. */
  @Override
  public void close() {
    cleanable.clean();
    waiting.close();
  }
}

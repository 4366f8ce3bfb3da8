package dev.tablecast;

import java.lang.ref.Cleaner;
import java.lang.ref.Reference;
import java.time.Duration;
import java.time.temporal.ChronoUnit;
import java.util.List;
import java.util.Optional;

/**
 * Follows some tables. A slow watcher misses nothing, but sees several transactions as one update. It holds a
 * view, so read it or close it.
 */
public final class Watch implements AutoCloseable {
  private final Dataset dataset;
  private final long id;
  private final Cleaner.Cleanable cleanable;
  private final List<String> tables;

  Watch(Dataset dataset, List<String> names) {
    long opened;
    try (Scratch scratch = Scratch.take()) {
      opened = Native.openWatch(dataset.id, scratch.arguments.names(names), names.size());
    }
    this.dataset = dataset;
    id = opened;
    cleanable = Native.CLEANER.register(this, () -> Native.closeWatch(opened));
    try (View view = view()) {
      tables = names.stream().map(name -> view.selection(name).table).distinct().sorted().toList();
    }
  }

  /**
   * The view that the next update will be compared with. Fill a cache from it, and the updates keep that cache
   * current with no gap. Close it.
   */
  public View view() {
    try {
      return dataset.viewIf(scratch -> Native.watchView(id, scratch.out));
    } finally {
      Reference.reachabilityFence(this);
    }
  }

  /** Waits for the next update. An interruption loses nothing. */
  public Update next() throws InterruptedException {
    return next(ChronoUnit.FOREVER.getDuration()).orElseThrow();
  }

  /** The next update, if there is one in time. */
  public Optional<Update> next(Duration timeout) throws InterruptedException {
    // Otherwise a watcher that never has to wait could not be stopped.
    if (Thread.interrupted()) {
      throw new InterruptedException();
    }
    return Optional.ofNullable(dataset.waiting.until(timeout, this::poll));
  }

  private Update poll() {
    try (Scratch scratch = Scratch.take()) {
      if (!Native.pollWatch(id, scratch.out)) {
        return null;
      }
      View previous = dataset.adopt(scratch, Native.VIEW_SIZE);
      return new Update(dataset.adopt(scratch, 0), previous, tables);
    } finally {
      Reference.reachabilityFence(this);
    }
  }

  /** Ends the watch, and any wait for its next update. */
  @Override
  public void close() {
    dataset.waiting.wakeAfter(cleanable::clean);
  }
}

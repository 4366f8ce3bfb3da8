package dev.tablecast;

import static dev.tablecast.Native.VALUE_SIZE;

import dev.tablecast.TablecastException.Kind;
import java.lang.ref.Reference;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.Queue;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.concurrent.atomic.AtomicIntegerArray;

/**
 * Memory outside the heap, which carries a call's arguments to C and its result back. It is pooled by
 * calls under way and not by thread, so that virtual threads cost nothing more.
 */
final class Scratch implements AutoCloseable {
  private static final int USUAL = 32 << 10;
  private static final int LARGEST_KEPT = 4 << 20;
  private static final int LARGEST = Integer.MAX_VALUE - 64;
  private static final int SLOTS = 8 * Integer.highestOneBit(Runtime.getRuntime().availableProcessors());
  /** Gives each flag a cache line of its own. */
  private static final int SPACING = 16;
  private static final AtomicIntegerArray BUSY = new AtomicIntegerArray(SLOTS * SPACING);
  private static final Scratch[] POOL = new Scratch[SLOTS];
  /** For when preempted threads hold every slot. Only a collection would free them, so they are kept. */
  private static final Queue<Scratch> SPARE = new ConcurrentLinkedQueue<>();

  /** A native method that writes a page. */
  interface Call {
    long into(long out, int capacity);
  }

  final Arguments arguments = new Arguments();
  private final int slot;
  private ByteBuffer result;
  /** Where C writes. */
  long out;
  /** The most that a page can take. */
  int capacity;
  /** The last page's rows. */
  int rows;
  /** The last page's bytes. */
  int size;

  private Scratch(int slot) {
    this.slot = slot;
    resize(USUAL);
  }

  static Scratch take() {
    int first = Thread.currentThread().hashCode();
    for (int tried = 0; tried < SLOTS; tried++) {
      int slot = (first + tried) & (SLOTS - 1);
      if (BUSY.compareAndSet(slot * SPACING, 0, 1)) {
        return POOL[slot] != null ? POOL[slot] : fill(slot);
      }
    }
    Scratch spare = SPARE.poll();
    return spare != null ? spare : new Scratch(-1);
  }

  private static Scratch fill(int slot) {
    try {
      return POOL[slot] = new Scratch(slot);
    } catch (OutOfMemoryError error) {
      BUSY.setRelease(slot * SPACING, 0);
      throw error;
    }
  }

  @Override
  public void close() {
    boolean oversized = capacity > LARGEST_KEPT || arguments.capacity() > LARGEST_KEPT;
    if (slot >= 0) {
      if (oversized) {
        POOL[slot] = null;
      }
      BUSY.setRelease(slot * SPACING, 0);
    } else if (!oversized) {
      SPARE.add(this);
    }
    Reference.reachabilityFence(this);
  }

  /** Room for the bytes needed and as many again. */
  static ByteBuffer allocate(long needed) {
    if (needed > LARGEST) {
      throw new TablecastException(Kind.INVALID, "a call's keys and its result can each take at most 2 GiB");
    }
    return ByteBuffer.allocateDirect((int) Math.min(2 * needed, LARGEST)).order(ByteOrder.LITTLE_ENDIAN);
  }

  private void resize(long bytes) {
    result = allocate(bytes + VALUE_SIZE);
    out = Native.address(result);
    capacity = result.capacity() - VALUE_SIZE;
  }

  /** Takes note of what a call returned. If it needs more memory, it has that for its next try. */
  boolean fitted(long outcome) {
    if (outcome < 0) {
      resize(-outcome);
      return false;
    }
    rows = (int) (outcome >>> 32);
    size = (int) outcome;
    return true;
  }

  /** Makes a call, again until its result fits, and copies that. */
  Page page(Call call) {
    while (!fitted(call.into(out, capacity))) {
      continue;
    }
    return new Page(copy(new byte[size]), rows, word(0));
  }

  byte[] copy(byte[] to) {
    result.get(VALUE_SIZE, to, 0, size);
    return to;
  }

  /** The eight bytes at an offset from {@link #out}. */
  long word(int offset) {
    return result.getLong(offset);
  }
}

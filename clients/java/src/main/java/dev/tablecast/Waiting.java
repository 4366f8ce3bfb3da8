package dev.tablecast;

import dev.tablecast.TablecastException.Kind;
import java.time.Duration;
import java.util.concurrent.Executor;
import java.util.concurrent.Executors;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.locks.Condition;
import java.util.concurrent.locks.Lock;
import java.util.concurrent.locks.ReentrantLock;
import java.util.function.Supplier;

/**
 * The waits on one dataset. One thread sleeps in C for all of them, so that each can be interrupted and
 * none pins a virtual thread's carrier.
 */
final class Waiting {
  private static final long SLEEP_MILLIS = 1000;
  private static final Executor SLEEPERS = Executors.newCachedThreadPool(task -> {
    Thread thread = new Thread(task, "tablecast-wait");
    thread.setDaemon(true);
    return thread;
  });

  private final long dataset;
  private final Lock lock = new ReentrantLock();
  private final Condition woken = lock.newCondition();
  private long wakes;
  private boolean sleeping;
  private boolean closed;

  Waiting(long dataset) {
    this.dataset = dataset;
  }

  /** Makes the attempt after each change of the copy, until it gives something or time is up. */
  <T> T until(Duration timeout, Supplier<T> attempt) throws InterruptedException {
    long start = System.nanoTime();
    long allowed = Math.max(0, TimeUnit.NANOSECONDS.convert(timeout));
    T outcome = attempt.get();
    while (outcome == null && System.nanoTime() - start < allowed) {
      long seen = listen();
      outcome = attempt.get();
      if (outcome == null) {
        awaitWake(seen, allowed - (System.nanoTime() - start));
      }
    }
    return outcome;
  }

  /** Any change from now on will move the count that it returns. */
  private long listen() {
    lock.lock();
    try {
      if (closed) {
        throw new TablecastException(Kind.CLOSED, "the dataset is closed");
      }
      if (!sleeping) {
        int signal = Native.waitForSignal(dataset, 0, 0);
        SLEEPERS.execute(() -> sleep(signal));
        sleeping = true;
      }
      return wakes;
    } finally {
      lock.unlock();
    }
  }

  private void sleep(int signal) {
    try {
      Native.waitForSignal(dataset, signal, SLEEP_MILLIS);
    } catch (TablecastException closedMeanwhile) {
      // The waiters will try again, and find out.
    } finally {
      wakeAfter(() -> sleeping = false);
    }
  }

  private void awaitWake(long seen, long nanos) throws InterruptedException {
    lock.lockInterruptibly();
    try {
      if (wakes == seen) {
        woken.awaitNanos(nanos);
      }
    } finally {
      lock.unlock();
    }
  }

  /** Makes a change under the lock, and has every waiter try again. */
  void wakeAfter(Runnable change) {
    lock.lock();
    try {
      change.run();
      wakes++;
      woken.signalAll();
    } finally {
      lock.unlock();
    }
  }

  void close() {
    wakeAfter(() -> closed = true);
  }
}

import com.github.benmanes.caffeine.cache.Cache;
import com.github.benmanes.caffeine.cache.Caffeine;
import dev.tablecast.Change;
import dev.tablecast.Update;
import dev.tablecast.View;
import dev.tablecast.Watch;
import java.math.BigDecimal;
import java.time.Duration;
import java.util.HashSet;
import java.util.Optional;
import java.util.Set;
import java.util.concurrent.TimeoutException;
import java.util.concurrent.atomic.AtomicLong;
import java.util.concurrent.locks.Condition;
import java.util.concurrent.locks.Lock;
import java.util.concurrent.locks.ReadWriteLock;
import java.util.concurrent.locks.ReentrantReadWriteLock;

/** A cache of derived objects, all of which are always those of one version of the database. */
final class Listings {
  record Product(String title, BigDecimal price, int categoryId) {}

  record Category(String name) {}

  record Listing(long categoryId, String text) {}

  record Answer(String version, Optional<Listing> listing) {}

  private static final Duration QUIET = Duration.ofMillis(50);

  final AtomicLong misses = new AtomicLong();
  private final Cache<Long, Listing> cache = Caffeine.newBuilder().maximumSize(100_000).build();
  /** Requests share it. An update takes it alone, so none sees the cache between two versions. */
  private final ReadWriteLock lock = new ReentrantReadWriteLock();

  private final Condition advanced = lock.writeLock().newCondition();
  private final Watch watch;
  private View view;
  private volatile String version;

  Listings(Watch watch) {
    this.watch = watch;
    view = watch.view();
    version = view.version();
  }

  /** A product's listing, at this version or a later one. Versions sort as their texts do. */
  Answer get(long id, String leastVersion, Duration timeout) throws InterruptedException, TimeoutException {
    if (version.compareTo(leastVersion) < 0) {
      await(leastVersion, timeout);
    }
    Lock shared = lock.readLock();
    shared.lock();
    try {
      return new Answer(version, Optional.ofNullable(cache.get(id, this::load)));
    } finally {
      shared.unlock();
    }
  }

  /** Keeps the cache current, until the thread is interrupted. */
  void follow() throws InterruptedException {
    while (true) {
      try (Update update = watch.next(QUIET).orElse(null)) {
        // A version from another pod may differ in no watched row, and so come with no update.
        advance(watch.view(), update == null ? Set.of() : update.changes());
      }
    }
  }

  private void advance(View next, Iterable<Change> changes) {
    Set<Long> stale = new HashSet<>();
    Set<Long> categories = new HashSet<>();
    for (Change change : changes) {
      long id = ((Number) change.key().get(0)).longValue();
      (change.table().equals("public.products") ? stale : categories).add(id);
    }
    lock.writeLock().lock();
    try {
      view.close();
      view = next;
      if (!categories.isEmpty()) {
        cache.asMap().forEach((id, listing) -> {
          if (categories.contains(listing.categoryId())) {
            stale.add(id);
          }
        });
      }
      // In place: a hot entry is never missing, and one that is not cached costs nothing.
      stale.forEach(id -> cache.asMap().computeIfPresent(id, (same, old) -> derive(id)));
      version = view.version();
      advanced.signalAll();
    } finally {
      lock.writeLock().unlock();
    }
  }

  private void await(String leastVersion, Duration timeout) throws InterruptedException, TimeoutException {
    lock.writeLock().lock();
    try {
      for (long left = timeout.toNanos(); version.compareTo(leastVersion) < 0; left = advanced.awaitNanos(left)) {
        if (left <= 0) {
          throw new TimeoutException();
        }
      }
    } finally {
      lock.writeLock().unlock();
    }
  }

  private Listing load(long id) {
    misses.incrementAndGet();
    return derive(id);
  }

  /** Stands for work that is worth caching. Null, for no product, is not cached. */
  private Listing derive(long id) {
    return view.table("products", Product.class).get(id).map(product -> {
      Optional<Category> category = view.table("categories", Category.class).get(product.categoryId());
      String shelf = category.map(Category::name).orElse("Other");
      return new Listing(product.categoryId(), shelf + " / " + product.title() + ": " + product.price());
    }).orElse(null);
  }
}

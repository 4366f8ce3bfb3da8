import com.sun.management.ThreadMXBean;
import dev.tablecast.Bound;
import dev.tablecast.Change;
import dev.tablecast.ColumnName;
import dev.tablecast.Dataset;
import dev.tablecast.Fixtures;
import dev.tablecast.Row;
import dev.tablecast.Table;
import dev.tablecast.TablecastException;
import dev.tablecast.TablecastException.Kind;
import dev.tablecast.Update;
import dev.tablecast.View;
import dev.tablecast.Watch;
import java.io.IOException;
import java.lang.management.BufferPoolMXBean;
import java.lang.management.ManagementFactory;
import java.lang.ref.Reference;
import java.math.BigDecimal;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.time.Instant;
import java.time.LocalDate;
import java.util.AbstractList;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Optional;
import java.util.UUID;
import java.util.concurrent.Callable;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.FutureTask;
import java.util.concurrent.TimeUnit;
import java.util.function.Consumer;
import java.util.function.LongSupplier;
import java.util.stream.IntStream;

/**
 * What is particular to Java; clients/conformance has the cases that all clients share. Its arguments are
 * clients/testdata and a directory for copies.
 */
public final class ClientTest {
  private static final Duration PATIENCE = Duration.ofMinutes(1);
  private static Path scratch;

  private enum State { LIVE, DRAFT }

  private record Note(int id, String body) {}

  private ClientTest() {}

  public static void main(String[] arguments) throws Exception {
    scratch = Path.of(arguments[1]);
    Fixtures.build(Path.of(arguments[0], "catalog.yaml"), scratch.resolve("catalog"));
    try (Dataset catalog = Dataset.open(scratch.resolve("catalog")); View view = catalog.view()) {
      componentsTakeTheirColumns(view);
      aRecordThatDoesNotFitSaysWhy(view);
      keysAndBatchesTakeManyTypes(view);
      gettingIntoARowAllocatesNothingAndSparesOtherRows(view);
      moreCallsThanThePoolHasSlotsReuseTheirMemory(view);
    }
    rowsOfAnySizeCrossPages();
    closingAViewEndsOtherThreadsReads();
    theCollectorUnmapsALeakedView();
    waitsEndByChangeInterruptionOrClosing();
    changesCoverTablesThatOnlyOneViewHas();
    System.out.println("The Java client's tests passed");
  }

  private static void componentsTakeTheirColumns(View view) {
    record Product(long id, @ColumnName("title") String name, BigDecimal price, Integer inStock, Instant updatedAt,
        State state, List<String> tags, Optional<UUID> token, String soldUntil) {}
    Table<Product> products = view.table("products", Product.class);
    equal(products.range(Bound.unbounded(), Bound.exclusive(3)).toList(), List.of(
        new Product(1, "Kettle", new BigDecimal("19.99"), 3, Instant.parse("2024-02-29T12:00:00.5Z"), State.LIVE,
            List.of("red", "né"), Optional.of(new UUID(0, 1)), "2030-01-01"),
        new Product(2, "?", new BigDecimal("-0.05"), null, Instant.parse("1969-12-31T23:59:59.5Z"), State.DRAFT,
            List.of(), Optional.empty(), "infinity")));
    fails(() -> products.get(3), Kind.UNREPRESENTABLE, "state");
    Row kettle = view.table("products").get(1).orElseThrow();
    equal(kettle.get("sizes", float[].class), new float[] {1.5f, 2});
    equal(kettle.getObject("sizes"), List.of(1.5, 2.0));
    equal(kettle.as(Product.class), products.get(1).orElseThrow());
  }

  private static void aRecordThatDoesNotFitSaysWhy(View view) {
    record Coloured(String colour) {}
    record Narrow(int id) {}
    record Counted(int inStock) {}
    record Dated(LocalDate soldUntil) {}
    fails(() -> view.table("products", Coloured.class), Kind.UNKNOWN_NAME, "colour matches 0 columns of public.products");
    fails(() -> view.table("products", Narrow.class), Kind.WRONG_TYPE, "is int8, and cannot be read as int");
    fails(() -> view.table("products", Counted.class).get(2), Kind.NULL, "in_stock");
    fails(() -> view.table("products", Dated.class).get(2), Kind.UNREPRESENTABLE, "sold_until");
    fails(() -> view.table("näme\0"), Kind.UNKNOWN_NAME, "näme");
  }

  private static void keysAndBatchesTakeManyTypes(View view) {
    record Stock(int quantity) {}
    Table<Stock> stock = view.table("stock", Stock.class);
    equal(stock.getMany(List.of(List.of(2, "A"), List.of("2", "B"))), List.of(Optional.of(new Stock(7)), Optional.empty()));
    equal(stock.getMany(), List.of());
    equal(stock.prefix(1).reversed().first(), Optional.of(new Stock(1)));
    fails(() -> stock.getMany(List.of(List.of(2, "A"), 2)), Kind.BAD_KEY, "key 2 has 1 parts");
    fails(() -> stock.get(1, new Object()), Kind.BAD_KEY, "suits no column");
    Table<Row> products = view.table("products", "id");
    equal(products.indexes(), Map.of("by_title", List.of("title")));
    equal(products.index("by_title").get("?").toList().toString(), "[Row[id=2]]");
    fails(() -> products.index("by_title").get("\ud800").toList(), Kind.BAD_KEY, "surrogate");
  }

  private static void gettingIntoARowAllocatesNothingAndSparesOtherRows(View view) {
    Table<Row> products = view.table("products", "id", "updated_at");
    List<Row> page = products.scan().toList();
    Row row = page.get(0);
    products.getMany(1, 2);
    equal(products.getInto(row, 3) && row.getLong("id") == 3 && page.get(1).getLong("id") == 2, true);
    ThreadMXBean threads = (ThreadMXBean) ManagementFactory.getThreadMXBean();
    long before = threads.getCurrentThreadAllocatedBytes();
    long total = 0;
    for (int round = 0; round < 100_000; round++) {
      total += products.getInto(row, 2) ? row.getLong("id") + row.getEpochMicros("updated_at") : 0;
    }
    equal((threads.getCurrentThreadAllocatedBytes() - before) / 100_000, 0L);
    equal(total, 100_000L * (2 - 500_000));
    equal(products.getInto(row, 9), false);
    fails(() -> row.getLong("id"), Kind.INVALID, "empty");
  }

  private static void moreCallsThanThePoolHasSlotsReuseTheirMemory(View view) {
    Table<Row> products = view.table("products", "id");
    LongSupplier buffers = () -> ManagementFactory.getPlatformMXBeans(BufferPoolMXBean.class).stream()
        .mapToLong(BufferPoolMXBean::getCount).sum();
    int depth = 8 * Runtime.getRuntime().availableProcessors() + 8;
    nest(products, depth);
    long before = buffers.getAsLong();
    nest(products, depth);
    equal(buffers.getAsLong() <= before, true);
  }

  /** Has so many calls under way at once, as preempted threads would: reading each one's key makes the next. */
  private static void nest(Table<Row> products, int depth) {
    List<Object> key = new AbstractList<>() {
      @Override
      public int size() {
        return 1;
      }

      @Override
      public Object get(int part) {
        if (depth > 1) {
          nest(products, depth - 1);
        }
        return 1;
      }
    };
    equal(products.getMany(List.of(key)).get(0).orElseThrow().getLong("id"), 1L);
  }

  private static void rowsOfAnySizeCrossPages() throws IOException {
    String[] bodies = IntStream.range(0, 1500).mapToObj(id -> "x".repeat(1 + id % 300)).toArray(String[]::new);
    bodies[0] = "y".repeat(100_000);
    bodies[700] = "z".repeat(1_000_000);
    try (View view = Dataset.open(write("large", "notes", bodies)).view()) {
      Table<Note> notes = view.table("notes", Note.class);
      equal(notes.scan().stream().map(Note::body).toList(), List.of(bodies));
      List<Optional<Note>> all = notes.getMany(IntStream.range(0, 4500).mapToObj(id -> "" + id % 1500).toList());
      equal(all.stream().skip(3000).map(note -> note.orElseThrow().body()).toList(), List.of(bodies));
    }
  }

  private static void closingAViewEndsOtherThreadsReads() throws Exception {
    Path directory = write("closing", "notes", "first");
    for (int round = 0; round < 100; round++) {
      View view = viewAlone(directory);
      Table<Note> notes = view.table("notes", Note.class);
      CountDownLatch reading = new CountDownLatch(1);
      FutureTask<Object> reader = start(() -> {
        for (;; reading.countDown()) {
          equal(notes.get(0), Optional.of(new Note(0, "first")));
        }
      });
      equal(reading.await(1, TimeUnit.MINUTES), true);
      view.close();
      equal(((TablecastException) failureOf(reader)).kind(), Kind.CLOSED);
    }
  }

  private static void theCollectorUnmapsALeakedView() throws Exception {
    Path directory = write("leaking", "notes", "first");
    Callable<Boolean> mapped = () -> Files.readString(Path.of("/proc/self/maps")).contains(directory.toString());
    View view = viewAlone(directory);
    equal(mapped.call(), true);
    Reference.reachabilityFence(view);
    view = null;
    for (Instant deadline = Instant.now().plus(PATIENCE); mapped.call(); System.gc()) {
      equal(Instant.now().isBefore(deadline), true);
    }
  }

  private static void waitsEndByChangeInterruptionOrClosing() throws Exception {
    Dataset dataset = Dataset.open(write("waiting", "notes", "same", "old", "deleted"));
    Watch watch = dataset.watch("notes", "public.notes");
    equal(watch.next(Duration.ofMillis(10)), Optional.empty());
    FutureTask<Update> next = startWaiting(watch::next, thread -> {});
    write("waiting", "notes", "same", "new");
    List<Object> seen = new ArrayList<>();
    try (Update update = next.get(1, TimeUnit.MINUTES)) {
      for (Change change : update.changes()) {
        seen.addAll(List.of(change.key(), change.oldRow().orElseThrow().getString("body"),
            update.view().table(change.table(), Note.class).get(change.key())));
      }
    }
    equal(seen, List.of(List.of(1L), "old", Optional.of(new Note(1, "new")), List.of(2L), "deleted", Optional.empty()));

    equal(failureOf(startWaiting(watch::next, Thread::interrupt)).getClass(), InterruptedException.class);
    equal(failureOf(startWaiting(watch::next, thread -> watch.close())).getMessage(), "the watch is closed");
    fails(() -> dataset.waitForVersion("soon", PATIENCE), Kind.INVALID, "not a version");
    String last = "ffffffff-00000000-0000000000000000";
    FutureTask<View> never = startWaiting(() -> dataset.waitForVersion(last, PATIENCE), thread -> dataset.close());
    equal(failureOf(never).getMessage(), "the dataset is closed");
  }

  private static void changesCoverTablesThatOnlyOneViewHas() throws IOException {
    View before = viewAlone(write("renaming", "notes", "first"));
    List<Object> seen = new ArrayList<>();
    for (Change change : viewAlone(write("renaming", "drafts", "second")).changesSince(before)) {
      seen.addAll(List.of(change.table(), change.oldRow().isPresent(), change.newRow().isPresent()));
    }
    equal(seen, List.of("public.drafts", false, true, "public.notes", true, false));
  }

  /** Publishes a table of notes, numbered from 0. */
  private static Path write(String directory, String table, String... bodies) throws IOException {
    StringBuilder text = new StringBuilder("tables:\n- name: " + table);
    text.append("\n  columns: id int PRIMARY KEY, body text\n  rows: |\n    id,body\n");
    IntStream.range(0, bodies.length).forEach(id -> text.append("    " + id + "," + bodies[id] + "\n"));
    Fixtures.build(Files.writeString(scratch.resolve("notes.yaml"), text), scratch.resolve(directory));
    return scratch.resolve(directory);
  }

  /** A view that alone keeps its files mapped. */
  private static View viewAlone(Path directory) {
    try (Dataset dataset = Dataset.open(directory)) {
      return dataset.view();
    }
  }

  private static <T> FutureTask<T> start(Callable<T> work) {
    FutureTask<T> task = new FutureTask<>(work);
    daemon(task);
    return task;
  }

  /** Acts on a thread once it waits. */
  private static <T> FutureTask<T> startWaiting(Callable<T> work, Consumer<Thread> action) {
    FutureTask<T> task = new FutureTask<>(work);
    Thread thread = daemon(task);
    while (thread.getState() != Thread.State.TIMED_WAITING && !task.isDone()) {
      Thread.yield();
    }
    action.accept(thread);
    return task;
  }

  private static Thread daemon(Runnable task) {
    Thread thread = new Thread(task);
    thread.setDaemon(true);
    thread.start();
    return thread;
  }

  private static Throwable failureOf(FutureTask<?> task) throws Exception {
    try {
      throw new AssertionError("it returned " + task.get(1, TimeUnit.MINUTES));
    } catch (ExecutionException failed) {
      return failed.getCause();
    }
  }

  private static void equal(Object got, Object wanted) {
    if (!Objects.deepEquals(got, wanted)) {
      throw new AssertionError(String.format("got and wanted %.1000s", Arrays.deepToString(new Object[] {got, wanted})));
    }
  }

  private static void fails(Callable<?> call, Kind kind, String words) {
    try {
      throw new AssertionError("it returned " + call.call());
    } catch (Exception error) {
      if (!(error instanceof TablecastException ours && ours.kind() == kind && ours.getMessage().contains(words))) {
        throw new AssertionError("wanted " + kind + " with " + words, error);
      }
    }
  }
}

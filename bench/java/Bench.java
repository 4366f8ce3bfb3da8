import com.sun.management.ThreadMXBean;
import dev.tablecast.Dataset;
import dev.tablecast.Row;
import dev.tablecast.Table;
import dev.tablecast.View;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.lang.management.ManagementFactory;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.LongBuffer;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Instant;
import java.util.Arrays;
import java.util.HashMap;
import java.util.Map;
import java.util.Optional;
import java.util.function.ToLongBiFunction;

/** Java's contenders in the suite "clients". bench/src/clients/remote.rs describes what it is asked. */
public final class Bench {
  private static final int REQUEST = 200;
  /** Makes each get wait for the one before, because the compiler does not know its value. */
  private static long zero;

  record Priced(long price, Instant updatedAt) {}

  /** Its time is a number, which spares the map a cache miss. */
  record Product(long price, long updatedAt, String sku, String title, String region) {}

  private final Dataset dataset;
  private Map<Long, Product> products;

  private Bench(Dataset dataset) {
    this.dataset = dataset;
  }

  public static void main(String[] arguments) throws IOException {
    Bench bench = new Bench(Dataset.open(arguments[0]));
    LongBuffer all = ByteBuffer.wrap(Files.readAllBytes(Path.of(arguments[1]))).order(ByteOrder.LITTLE_ENDIAN).asLongBuffer();
    new BufferedReader(new InputStreamReader(System.in)).lines().map(line -> line.split(" ")).forEach(words -> {
      long[] keys = new long[Integer.parseInt(words[2])];
      all.get(Integer.parseInt(words[1]), keys);
      System.out.println(switch (words[0]) {
        case "get" -> bench.inRequests(keys, Bench::get);
        case "get_new" -> bench.inRequests(keys, Bench::getRecord);
        case "batch" -> bench.inRequests(keys, Bench::batch);
        case "map" -> bench.inMap(keys);
        case "allocated" -> bench.allocated(keys);
        default -> throw new IllegalArgumentException(words[0]);
      });
    });
  }

  private long inRequests(long[] keys, ToLongBiFunction<View, long[]> serve) {
    long total = 0;
    for (int at = 0; at < keys.length; at += REQUEST) {
      try (View view = dataset.view()) {
        total += serve.applyAsLong(view, Arrays.copyOfRange(keys, at, Math.min(at + REQUEST, keys.length)));
      }
    }
    return total;
  }

  private static long sum(Row row) {
    return row.getLong("price") + row.getEpochMicros("updated_at") % 1_000_000;
  }

  private static long get(View view, long[] keys) {
    Table<Row> table = view.table("products", "price", "updated_at");
    Row row = new Row();
    long total = 0;
    for (long key : keys) {
      if (table.getInto(row, key + (total & zero))) {
        total += sum(row);
      }
    }
    return total;
  }

  private static long getRecord(View view, long[] keys) {
    Table<Priced> table = view.table("products", Priced.class);
    long total = 0;
    for (long key : keys) {
      Optional<Priced> found = table.get(key);
      if (found.isPresent()) {
        total += found.get().price() + found.get().updatedAt().getNano() / 1000;
      }
    }
    return total;
  }

  private static long batch(View view, long[] keys) {
    long total = 0;
    for (Optional<Row> found : view.table("products", "price", "updated_at").getMany(keys)) {
      if (found.isPresent()) {
        total += sum(found.get());
      }
    }
    return total;
  }

  private long allocated(long[] keys) {
    ThreadMXBean threads = (ThreadMXBean) ManagementFactory.getThreadMXBean();
    try (View view = dataset.view()) {
      long before = threads.getCurrentThreadAllocatedBytes();
      get(view, keys);
      return threads.getCurrentThreadAllocatedBytes() - before;
    }
  }

  private long inMap(long[] keys) {
    if (products == null) {
      load();
    }
    long total = 0;
    for (int at = 0; at < keys.length; at += REQUEST) {
      total += inMap(keys, at, Math.min(at + REQUEST, keys.length));
    }
    return total;
  }

  /** A method of its own, so that it is compiled as early as the others. */
  private long inMap(long[] keys, int from, int to) {
    long total = 0;
    for (int at = from; at < to; at++) {
      Product product = products.get(keys[at]);
      if (product != null) {
        total += product.price() + product.updatedAt() % 1_000_000;
      }
    }
    return total;
  }

  private void load() {
    try (View view = dataset.view()) {
      Table<Row> table = view.table("products");
      products = new HashMap<>((int) (table.count() * 4 / 3 + 1));
      for (Row row : table.scan()) {
        products.put(row.getLong("id"), new Product(row.getLong("price"), row.getEpochMicros("updated_at"),
            row.getString("sku"), row.getString("title"), row.getString("region")));
      }
    }
    System.gc();
  }
}

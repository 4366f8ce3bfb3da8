import static java.nio.charset.StandardCharsets.UTF_8;
import static java.util.stream.Collectors.joining;

import dev.tablecast.Bound;
import dev.tablecast.Change;
import dev.tablecast.Dataset;
import dev.tablecast.Index;
import dev.tablecast.Row;
import dev.tablecast.Rows;
import dev.tablecast.Table;
import dev.tablecast.TablecastException;
import dev.tablecast.Update;
import dev.tablecast.View;
import dev.tablecast.Watch;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.math.BigDecimal;
import java.time.Duration;
import java.time.Instant;
import java.time.LocalDate;
import java.time.LocalTime;
import java.time.temporal.ChronoUnit;
import java.util.Arrays;
import java.util.HashMap;
import java.util.HexFormat;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.Optional;
import java.util.UUID;
import java.util.concurrent.TimeoutException;
import java.util.stream.Stream;

/** The Java client's driver. */
public final class Driver {
  private static final HexFormat HEX = HexFormat.of();

  private final Map<String, View> views = new HashMap<>();
  private Dataset dataset;
  private Watch watch;
  private Optional<Row> held = Optional.empty();

  private Driver() {}

  public static void main(String[] arguments) throws IOException, InterruptedException {
    Driver driver = new Driver();
    BufferedReader in = new BufferedReader(new InputStreamReader(System.in, UTF_8));
    PrintStream out = new PrintStream(System.out, true, UTF_8);
    for (String line = in.readLine(); line != null; line = in.readLine()) {
      try {
        out.println(driver.answer(line.split("\t", -1)));
      } catch (TimeoutException late) {
        out.println("error Timeout");
      } catch (TablecastException error) {
        Stream<String> words = Stream.of(error.kind().name().split("_"));
        out.println("error " + words.map(word -> word.charAt(0) + word.substring(1).toLowerCase(Locale.ROOT)).collect(joining()));
      }
    }
  }

  private String answer(String[] words) throws InterruptedException, TimeoutException {
    switch (words[0]) {
      case "open" -> dataset = Dataset.open(words[1]);
      case "view" -> keep(words[1], dataset.view());
      case "close" -> views.get(words[1]).close();
      case "leak" -> {
        for (int left = Integer.parseInt(words[1]); left > 0; left--) {
          dataset.view();
        }
        System.gc();
      }
      case "wait_version" -> keep(words[1], dataset.waitForVersion(words[2], millis(words[3])));
      case "wait_lsn" -> keep(words[1], dataset.waitForLsn(words[2], millis(words[3])));
      case "hold" -> held = table(words).get(key(words[3]));
      default -> {
        return read(words);
      }
    }
    return "ok";
  }

  private String read(String[] words) throws InterruptedException {
    return switch (words[0]) {
      case "version" -> views.get(words[1]).version();
      case "age" -> Long.toString(dataset.age().toMillis());
      case "count" -> Long.toString(table(words).count());
      case "held" -> print(held, words[2]);
      case "get" -> print(table(words).get(key(words[4])), words[3]);
      case "get_many" -> table(words).getMany(Stream.of(words).skip(4).map(Driver::key).toList()).stream()
          .map(row -> print(row, words[3])).collect(joining(";"));
      case "scan" -> scan(words).stream().map(row -> print(Optional.of(row), words[3])).collect(joining(";"));
      case "watch" -> watch(Arrays.copyOfRange(words, 1, words.length));
      default -> watch.next(millis(words[1])).map(update -> print(update, words[2])).orElse("none");
    };
  }

  private void keep(String slot, View view) {
    Optional.ofNullable(views.put(slot, view)).ifPresent(View::close);
  }

  private Table<Row> table(String[] words) {
    return views.get(words[1]).table(words[2]);
  }

  private String watch(String[] tables) {
    Optional<Watch> earlier = Optional.ofNullable(watch);
    watch = dataset.watch(tables);
    earlier.ifPresent(Watch::close);
    try (View view = watch.view()) {
      return view.version();
    }
  }

  private Rows<Row> scan(String[] words) {
    Table<Row> table = table(words);
    Index<Row> index = table.index(words[4]);
    boolean byKey = words[4].equals("-");
    Rows<Row> rows = switch (words[6]) {
      case "prefix" -> byKey ? table.prefix(key(words[7])) : index.get(key(words[7]));
      case "starts_with" -> byKey ? table.startsWith(key(words[7])) : index.startsWith(key(words[7]));
      case "range" -> byKey ? table.range(bound(words[7]), bound(words[8])) : index.range(bound(words[7]), bound(words[8]));
      default -> byKey ? table.scan() : index.scan();
    };
    return words[5].equals("desc") ? rows.reversed() : rows;
  }

  private static Duration millis(String text) {
    return Duration.ofMillis(Long.parseLong(text));
  }

  private static Bound bound(String text) {
    return switch (text.charAt(0)) {
      case '=' -> Bound.inclusive(key(text.substring(1)));
      case '!' -> Bound.exclusive(key(text.substring(1)));
      default -> Bound.unbounded();
    };
  }

  private static List<Object> key(String text) {
    return Stream.of(text.split("\\|")).map(Driver::part).toList();
  }

  private static Object part(String part) {
    String text = part.substring(part.indexOf(':') + 1);
    return switch (part.split(":")[0]) {
      case "null" -> null;
      case "str" -> text;
      case "bool" -> Boolean.valueOf(text);
      case "int" -> Long.valueOf(text);
      case "float" -> Double.valueOf(text.replace("inf", "Inf").replaceAll("Inf$", "Infinity"));
      case "decimal" -> new BigDecimal(text);
      case "date" -> LocalDate.ofEpochDay(Long.parseLong(text));
      case "time" -> LocalTime.ofNanoOfDay(Long.parseLong(text) * 1000);
      case "timestamp" -> Instant.EPOCH.plus(Long.parseLong(text), ChronoUnit.MICROS);
      case "uuid" -> new UUID(HexFormat.fromHexDigitsToLong(text, 1, 17), HexFormat.fromHexDigitsToLong(text, 17, 33));
      default -> HEX.parseHex(text.substring(1));
    };
  }

  private static String print(Update update, String columns) {
    try (update) {
      StringBuilder answer = new StringBuilder(update.view().version());
      for (Change change : update.changes()) {
        answer.append(";" + change.table() + ":" + print(change.oldRow(), columns) + ">" + print(change.newRow(), columns));
      }
      return answer.toString();
    }
  }

  private static String print(Optional<Row> found, String columns) {
    return found.map(row -> Stream.of(columns.split(",")).map(column -> column.split(":"))
        .map(column -> row.isNull(column[0]) ? "null" : print(cell(row, column[0], column[1])))
        .collect(joining(","))).orElse("none");
  }

  private static Object cell(Row row, String name, String type) {
    return switch (type) {
      case "bool" -> row.getBoolean(name);
      case "int" -> row.getLong(name);
      case "float" -> row.getDouble(name);
      case "decimal" -> row.getBigDecimal(name);
      case "date" -> row.getLocalDate(name).toEpochDay();
      case "time" -> row.getLocalTime(name).toNanoOfDay() / 1000;
      case "timestamp" -> row.getInstant(name).getEpochSecond() * 1_000_000 + row.getInstant(name).getNano() / 1000;
      case "uuid" -> row.getUuid(name);
      case "bytes" -> row.getBytes(name);
      case "int[]" -> row.getList(name, Long.class);
      case "float[]" -> Arrays.stream(row.get(name, double[].class)).boxed().toList();
      case "str[]" -> row.getList(name, String.class);
      case "decimal[]" -> List.of(row.get(name, BigDecimal[].class));
      case "uuid[]" -> row.getList(name, UUID.class);
      default -> row.getString(name);
    };
  }

  private static String print(Object value) {
    if (value instanceof List<?> list) {
      return list.stream().map(Driver::print).collect(joining(" ", "[", "]"));
    } else if (value instanceof Double real) {
      return real.isNaN() ? "NaN" : HEX.toHexDigits(Double.doubleToLongBits(real));
    } else if (value instanceof String text) {
      return print(text.getBytes(UTF_8));
    } else if (value instanceof byte[] bytes) {
      return "x" + HEX.formatHex(bytes);
    } else if (value instanceof UUID uuid) {
      return "x" + uuid.toString().replace("-", "");
    }
    return value instanceof BigDecimal decimal ? decimal.toPlainString() : value.toString();
  }
}

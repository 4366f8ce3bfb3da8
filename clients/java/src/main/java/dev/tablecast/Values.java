package dev.tablecast;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.lang.invoke.MethodHandles;
import java.lang.invoke.VarHandle;
import java.math.BigDecimal;
import java.math.BigInteger;
import java.nio.ByteOrder;
import java.time.Instant;
import java.time.LocalDate;
import java.time.LocalDateTime;
import java.time.LocalTime;
import java.time.ZoneOffset;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.UUID;

/** Reads C's tablecast_value at an offset in a page. */
final class Values {
  /** Sets of types, a bit for each. Arrays are 32 bits higher. */
  static final long BOOLEANS = 1 << Native.BOOL,
      SHORTS = 1 << Native.INT2,
      INTS = SHORTS | 1 << Native.INT4,
      LONGS = INTS | 1 << Native.OID | 1 << Native.INT8,
      FLOATS = 1 << Native.FLOAT4,
      DOUBLES = FLOATS | 1 << Native.FLOAT8,
      DECIMALS = 1 << Native.DECIMAL | 1 << Native.WIDE_DECIMAL | 1 << Native.NUMERIC,
      DATES = 1 << Native.DATE,
      TIMES = 1 << Native.TIME,
      TIMESTAMPS = 1 << Native.TIMESTAMP | 1 << Native.TIMESTAMPTZ,
      UUIDS = 1 << Native.UUID,
      TEXTS = 0xffff_ffffL & -1L << Native.TEXT,
      BYTES = TEXTS | 1 << Native.BYTEA,
      ALL = -1;

  private static final long MICROS_A_DAY = 86_400_000_000L;
  private static final VarHandle WORD = MethodHandles.byteArrayViewVarHandle(long[].class, ByteOrder.LITTLE_ENDIAN);

  private Values() {}

  private static long word(byte[] page, int at) {
    return (long) WORD.get(page, at);
  }

  static int form(byte[] page, int at) {
    return page[at];
  }

  static boolean isArray(byte[] page, int at) {
    return page[at + 2] != 0;
  }

  /** The value's type, as a set of one. */
  static long type(byte[] page, int at) {
    return 1L << (page[at + 1] + 32 * page[at + 2]);
  }

  static int length(byte[] page, int at) {
    return (int) (word(page, at) >>> 32);
  }

  static long bits(byte[] page, int at) {
    return word(page, at + 8);
  }

  /** Where its bytes or elements start. */
  static int contents(byte[] page, int at) {
    return at + (int) bits(page, at);
  }

  static double real(byte[] page, int at) {
    return Double.longBitsToDouble(bits(page, at));
  }

  static String string(byte[] page, int at) {
    return new String(page, contents(page, at), length(page, at), UTF_8);
  }

  static byte[] bytes(byte[] page, int at) {
    return Arrays.copyOfRange(page, contents(page, at), contents(page, at) + length(page, at));
  }

  static UUID uuid(byte[] page, int at) {
    int start = contents(page, at);
    return new UUID(Long.reverseBytes(word(page, start)), Long.reverseBytes(word(page, start + 8)));
  }

  /** Null for NaN and the infinities. */
  static BigDecimal decimal(byte[] page, int at) {
    int scale = page[at + 3];
    return switch (page[at + 1]) {
      case Native.DECIMAL -> BigDecimal.valueOf(bits(page, at), scale);
      case Native.WIDE_DECIMAL -> new BigDecimal(new BigInteger(bytes(page, at)), scale);
      default -> {
        String text = string(page, at);
        yield text.equals("NaN") || text.endsWith("Infinity") ? null : new BigDecimal(text);
      }
    };
  }

  static LocalDate date(byte[] page, int at) {
    return LocalDate.ofEpochDay(bits(page, at));
  }

  /** Null for 24:00. */
  static LocalTime time(byte[] page, int at) {
    return bits(page, at) == MICROS_A_DAY ? null : LocalTime.ofNanoOfDay(bits(page, at) * 1000);
  }

  static Instant instant(byte[] page, int at) {
    long micros = bits(page, at);
    return Instant.ofEpochSecond(micros / 1_000_000, micros % 1_000_000 * 1000);
  }

  static LocalDateTime dateTime(byte[] page, int at) {
    return LocalDateTime.ofInstant(instant(page, at), ZoneOffset.UTC);
  }

  /** PostgreSQL's text for a value that is not null. */
  static String text(byte[] page, int at) {
    if (form(page, at) == Native.ESCAPED || (type(page, at) & TEXTS) != 0) {
      return string(page, at);
    }
    try (Scratch scratch = Scratch.take()) {
      // The value goes to C with its contents right behind it, and without the rest of the page.
      byte[] value = Arrays.copyOfRange(page, at, at + Native.VALUE_SIZE);
      boolean hasContents = hasContents(page, at);
      if (hasContents) {
        WORD.set(value, 8, (long) Native.VALUE_SIZE);
      }
      scratch.arguments.reset(0);
      scratch.arguments.append(value, 0, value.length);
      if (hasContents) {
        scratch.arguments.append(page, contents(page, at), end(page, at) - contents(page, at));
      }
      return scratch.page((out, capacity) -> Native.text(scratch.arguments.address, out, capacity)).string(0);
    }
  }

  private static boolean hasContents(byte[] page, int at) {
    return isArray(page, at) || page[at + 1] >= Native.WIDE_DECIMAL;
  }

  /** Where its contents end, with those of its elements. */
  private static int end(byte[] page, int at) {
    if (!isArray(page, at) || length(page, at) == 0) {
      return contents(page, at) + length(page, at);
    }
    int last = element(page, at, length(page, at) - 1);
    return hasContents(page, last) ? end(page, last) : last + Native.VALUE_SIZE;
  }

  static int element(byte[] page, int at, int position) {
    return contents(page, at) + position * Native.VALUE_SIZE;
  }

  /** The value as the type that {@link Row#getObject} lists. */
  static Object natural(byte[] page, int at) {
    if (form(page, at) != Native.PRESENT) {
      return form(page, at) == Native.ESCAPED ? string(page, at) : null;
    }
    if (isArray(page, at)) {
      List<Object> list = new ArrayList<>(length(page, at));
      for (int position = 0; position < length(page, at); position++) {
        list.add(natural(page, element(page, at, position)));
      }
      return list;
    }
    Object value = switch (page[at + 1]) {
      case Native.BOOL -> bits(page, at) != 0;
      case Native.INT2, Native.INT4, Native.OID, Native.INT8 -> bits(page, at);
      case Native.FLOAT4, Native.FLOAT8 -> real(page, at);
      case Native.DECIMAL, Native.WIDE_DECIMAL, Native.NUMERIC -> decimal(page, at);
      case Native.DATE -> date(page, at);
      case Native.TIME -> time(page, at);
      case Native.TIMESTAMP -> dateTime(page, at);
      case Native.TIMESTAMPTZ -> instant(page, at);
      case Native.UUID -> uuid(page, at);
      case Native.BYTEA -> bytes(page, at);
      default -> string(page, at);
    };
    return value != null ? value : text(page, at);
  }
}

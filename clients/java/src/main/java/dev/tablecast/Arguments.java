package dev.tablecast;

import static dev.tablecast.Native.VALUE_SIZE;
import static java.nio.charset.StandardCharsets.UTF_8;

import dev.tablecast.TablecastException.Kind;
import java.math.BigDecimal;
import java.math.BigInteger;
import java.nio.ByteBuffer;
import java.time.Instant;
import java.time.LocalDate;
import java.time.LocalDateTime;
import java.time.LocalTime;
import java.time.OffsetDateTime;
import java.time.ZoneOffset;
import java.time.ZonedDateTime;
import java.time.temporal.Temporal;
import java.util.List;
import java.util.UUID;

/** A call's keys and names, as C reads them: first the values of all parts, then their contents. */
final class Arguments {
  /** More digits than PostgreSQL's numeric has on either side of the point. */
  private static final int LONGEST_NUMBER = 150_000;

  private ByteBuffer memory = Scratch.allocate(2 << 10);
  private int end;
  /** Changes when the memory grows. */
  long address = Native.address(memory);

  /** Lets a list stand for a whole key, and a bare null for one null part. */
  static Object[] parts(Object[] key) {
    if (key == null) {
      return new Object[1];
    }
    return key.length == 1 && key[0] instanceof List<?> whole ? whole.toArray() : key;
  }

  int capacity() {
    return memory.capacity();
  }

  /** Starts anew, with room for the values of so many parts. */
  void reset(long parts) {
    end = 0;
    extend(parts * VALUE_SIZE);
  }

  private int extend(long bytes) {
    if (end + bytes > memory.capacity()) {
      memory = Scratch.allocate(end + bytes).put(0, memory, 0, end);
      address = Native.address(memory);
    }
    end += (int) bytes;
    return end - (int) bytes;
  }

  /** Appends bytes, and returns their offset. */
  int append(byte[] bytes, int from, int length) {
    int start = extend(length);
    memory.put(start, bytes, from, length);
    return start;
  }

  /** Appends a C string, and returns its address, which is good until more is added. */
  long name(String name) {
    // C would see another name end at a zero.
    byte[] bytes = (name.replace("\0", "\\0") + "\0").getBytes(UTF_8);
    int start = append(bytes, 0, bytes.length);
    return address + start;
  }

  /** Starts anew with C strings, one after another, and returns their address. */
  long names(List<String> names) {
    reset(0);
    names.forEach(this::name);
    return address;
  }

  void setBits(int part, int type, long bits) {
    memory.putLong(part * VALUE_SIZE, type << 8).putLong(part * VALUE_SIZE + 8, bits);
  }

  private void setContents(int part, int type, byte[] contents) {
    int start = append(contents, 0, contents.length);
    setBits(part, type, start - part * VALUE_SIZE);
    memory.putInt(part * VALUE_SIZE + 4, contents.length);
  }

  void setAll(int first, Object[] parts) {
    for (int at = 0; at < parts.length; at++) {
      set(first + at, parts[at]);
    }
  }

  void set(int at, Object part) {
    if (part instanceof Long || part instanceof Integer || part instanceof Short || part instanceof Byte) {
      setBits(at, Native.INT8, ((Number) part).longValue());
    } else if (part instanceof String text) {
      setContents(at, Native.TEXT, utf8(text));
    } else if (part instanceof UUID uuid) {
      ByteBuffer bytes = ByteBuffer.allocate(16).putLong(uuid.getMostSignificantBits());
      setContents(at, Native.UUID, bytes.putLong(uuid.getLeastSignificantBits()).array());
    } else {
      setRare(at, part);
    }
  }

  private void setRare(int at, Object part) {
    if (part == null) {
      memory.putLong(at * VALUE_SIZE, Native.NULL);
    } else if (part instanceof Boolean truth) {
      setBits(at, Native.BOOL, truth ? 1 : 0);
    } else if (part instanceof Float || part instanceof Double) {
      int type = part instanceof Float ? Native.FLOAT4 : Native.FLOAT8;
      setBits(at, type, Double.doubleToRawLongBits(((Number) part).doubleValue()));
    } else if (part instanceof byte[] bytes) {
      setContents(at, Native.BYTEA, bytes);
    } else if (part instanceof BigDecimal number) {
      if (Math.abs((long) number.scale()) > LONGEST_NUMBER) {
        throw badKey("a number in the key is out of range");
      }
      setContents(at, Native.NUMERIC, utf8(number.toPlainString()));
    } else if (part instanceof BigInteger number) {
      setContents(at, Native.NUMERIC, utf8(number.toString()));
    } else if (part instanceof LocalDate date) {
      setBits(at, Native.DATE, date.toEpochDay());
    } else if (part instanceof LocalTime time) {
      setBits(at, Native.TIME, time.toNanoOfDay() / 1000);
    } else if (part instanceof Instant time) {
      setBits(at, Native.TIMESTAMPTZ, micros(time));
    } else if (part instanceof LocalDateTime time) {
      set(at, time.toInstant(ZoneOffset.UTC));
    } else if (part instanceof OffsetDateTime || part instanceof ZonedDateTime) {
      set(at, Instant.from((Temporal) part));
    } else {
      throw badKey("a part of the key is a " + part.getClass().getTypeName() + ", which suits no column");
    }
  }

  private static long micros(Instant time) {
    try {
      return Math.addExact(Math.multiplyExact(time.getEpochSecond(), 1_000_000), time.getNano() / 1000);
    } catch (ArithmeticException tooFar) {
      throw badKey("a time in the key is out of range");
    }
  }

  private static byte[] utf8(String text) {
    for (int at = 0; at < text.length(); at++) {
      // Java would write a question mark for it, and so find another row.
      if (Character.isSurrogate(text.charAt(at)) && Character.isBmpCodePoint(text.codePointAt(at++))) {
        throw badKey("a text in the key has half of a surrogate pair");
      }
    }
    return text.getBytes(UTF_8);
  }

  static TablecastException badKey(String problem) {
    return new TablecastException(Kind.BAD_KEY, problem);
  }
}

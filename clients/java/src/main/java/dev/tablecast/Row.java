package dev.tablecast;

import static dev.tablecast.Native.VALUE_SIZE;

import dev.tablecast.TablecastException.Kind;
import java.math.BigDecimal;
import java.time.Instant;
import java.time.LocalDate;
import java.time.LocalDateTime;
import java.time.LocalTime;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.StringJoiner;
import java.util.UUID;

/**
 * A copy of one row, which stays good after its view is closed. For SQL's null, a getter of an object
 * returns null, and a getter of a primitive fails.
 */
public final class Row {
  private Selection selection;
  private byte[] page;
  private int start;
  /** Whether no other row has the page. */
  private boolean alone;

  /** An empty row, for {@link Table#getInto}. */
  public Row() {}

  Row(Selection selection, byte[] page, int start) {
    this.selection = selection;
    this.page = page;
    this.start = start;
  }

  /** Becomes the row that a get has just found, or empty. */
  boolean refill(Selection of, Scratch scratch) {
    if (scratch.rows == 0) {
      selection = null;
      return false;
    }
    if (!alone || page.length < scratch.size) {
      page = new byte[scratch.size];
      start = 0;
      alone = true;
    }
    // Storing a reference has a price with most collectors.
    if (selection != of) {
      selection = of;
    }
    scratch.copy(page);
    return true;
  }

  private Selection selection() {
    if (selection == null) {
      throw new TablecastException(Kind.INVALID, "the row is empty, because no get has found one for it");
    }
    return selection;
  }

  private int offset(int position) {
    return start + position * VALUE_SIZE;
  }

  private int checked(String column, long suits, Class<?> wanted) {
    int position = selection().position(column);
    selection.check(position, suits, wanted);
    return position;
  }

  long longAt(int position) {
    if (Values.form(page, offset(position)) != Native.PRESENT) {
      throw unreadable(position);
    }
    return Values.bits(page, offset(position));
  }

  boolean booleanAt(int position) {
    return longAt(position) != 0;
  }

  short shortAt(int position) {
    return (short) longAt(position);
  }

  int intAt(int position) {
    return (int) longAt(position);
  }

  float floatAt(int position) {
    return (float) doubleAt(position);
  }

  double doubleAt(int position) {
    return Double.longBitsToDouble(longAt(position));
  }

  Object objectAt(int position, Decoder decoder) {
    if (Values.form(page, offset(position)) == Native.NULL) {
      return null;
    }
    Object value = decoder.reader().read(page, offset(position));
    if (value == null) {
      throw unreadable(position);
    }
    return value;
  }

  private TablecastException unreadable(int position) {
    return Values.form(page, offset(position)) == Native.NULL
        ? selection.failure(Kind.NULL, position, "is null in this row; read it as an object, such as a Long")
        : selection.failure(Kind.UNREPRESENTABLE, position,
            "holds a value that the type cannot express; read it as a String");
  }

  private Object read(String column, Decoder decoder) {
    int position = selection().position(column);
    selection.check(position, decoder.suits(), decoder.type());
    return objectAt(position, decoder);
  }

  /** Whether the cell is null. */
  public boolean isNull(String column) {
    return Values.form(page, offset(selection().position(column))) == Native.NULL;
  }

  /** Reads a bool. */
  public boolean getBoolean(String column) {
    return booleanAt(checked(column, Values.BOOLEANS, boolean.class));
  }

  /** Reads an int2 or an int4. */
  public int getInt(String column) {
    return intAt(checked(column, Values.INTS, int.class));
  }

  /** Reads any integer, or an oid. */
  public long getLong(String column) {
    return longAt(checked(column, Values.LONGS, long.class));
  }

  /** Reads a float4 or a float8. */
  public double getDouble(String column) {
    return doubleAt(checked(column, Values.DOUBLES, double.class));
  }

  /** Reads a timestamp as microseconds since 1970, with no allocation. */
  public long getEpochMicros(String column) {
    return longAt(checked(column, Values.TIMESTAMPS, Instant.class));
  }

  /** Reads any column, as PostgreSQL prints it in UTC. */
  public String getString(String column) {
    return get(column, String.class);
  }

  /** Reads a bytea, or text. */
  public byte[] getBytes(String column) {
    return get(column, byte[].class);
  }

  /** Reads a numeric. */
  public BigDecimal getBigDecimal(String column) {
    return get(column, BigDecimal.class);
  }

  /** Reads a date. */
  public LocalDate getLocalDate(String column) {
    return get(column, LocalDate.class);
  }

  /** Reads a time. */
  public LocalTime getLocalTime(String column) {
    return get(column, LocalTime.class);
  }

  /** Reads a timestamp; one with a time zone, in UTC. */
  public LocalDateTime getLocalDateTime(String column) {
    return get(column, LocalDateTime.class);
  }

  /** Reads a timestamp; one without a time zone, as if in UTC. */
  public Instant getInstant(String column) {
    return get(column, Instant.class);
  }

  /** Reads a uuid. */
  public UUID getUuid(String column) {
    return get(column, UUID.class);
  }

  /** Reads an array, as a list that cannot be changed. */
  @SuppressWarnings("unchecked")
  public <E> List<E> getList(String column, Class<E> element) {
    return (List<E>) read(column, Decoder.listOf(List.class, element));
  }

  /**
   * Reads any column, as a Boolean, Long, Double, BigDecimal, LocalDate, LocalTime, LocalDateTime,
   * Instant, UUID, byte[] or List, or else as PostgreSQL's text.
   */
  public Object getObject(String column) {
    return get(column, Object.class);
  }

  /** Reads a column as any class that a record's component may have, such as {@code Long} or {@code double[]}. */
  @SuppressWarnings("unchecked")
  public <T> T get(String column, Class<T> type) {
    Object value = read(column, Decoder.of(type));
    if (value == null && type.isPrimitive()) {
      throw unreadable(selection.position(column));
    }
    return (T) value;
  }

  /** Reads the row as a record, by the rules of {@link View#table(String, Class)}. */
  public <R extends Record> R as(Class<R> type) {
    return selection().reader(type).apply(this);
  }

  /** Describes the row's columns. */
  public List<Column> columns() {
    return selection().columns;
  }

  List<Object> key() {
    List<Object> key = new ArrayList<>();
    for (int position : selection().key) {
      int at = offset(position);
      key.add(Values.isArray(page, at) ? Values.text(page, at) : Values.natural(page, at));
    }
    return Collections.unmodifiableList(key);
  }

  @Override
  public String toString() {
    StringJoiner text = new StringJoiner(", ", "Row[", "]");
    if (selection != null) {
      selection.columns.forEach(column -> text.add(column.name() + "=" + getString(column.name())));
    }
    return text.toString();
  }
}

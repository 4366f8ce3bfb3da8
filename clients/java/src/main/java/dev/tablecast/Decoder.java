package dev.tablecast;

import static java.util.Map.entry;

import java.lang.invoke.MethodType;
import java.lang.reflect.Array;
import java.lang.reflect.ParameterizedType;
import java.lang.reflect.Type;
import java.math.BigDecimal;
import java.time.Instant;
import java.time.LocalDate;
import java.time.LocalDateTime;
import java.time.LocalTime;
import java.time.OffsetDateTime;
import java.time.ZoneOffset;
import java.util.HashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.UUID;

/** Reads the values of some types of column as one Java type. */
record Decoder(Type type, long suits, Reader reader) {
  /** Reads a value that is not null. It returns null for one that its type cannot express. */
  interface Reader {
    Object read(byte[] page, int at);
  }

  private static final Map<Class<?>, Decoder> SCALARS = Map.ofEntries(
      scalar(Boolean.class, Values.BOOLEANS, (page, at) -> Values.bits(page, at) != 0),
      scalar(Short.class, Values.SHORTS, (page, at) -> (short) Values.bits(page, at)),
      scalar(Integer.class, Values.INTS, (page, at) -> (int) Values.bits(page, at)),
      scalar(Long.class, Values.LONGS, Values::bits),
      scalar(Float.class, Values.FLOATS, (page, at) -> (float) Values.real(page, at)),
      scalar(Double.class, Values.DOUBLES, Values::real),
      scalar(BigDecimal.class, Values.DECIMALS, Values::decimal),
      scalar(LocalDate.class, Values.DATES, Values::date),
      scalar(LocalTime.class, Values.TIMES, Values::time),
      scalar(LocalDateTime.class, Values.TIMESTAMPS, Values::dateTime),
      scalar(Instant.class, Values.TIMESTAMPS, Values::instant),
      scalar(OffsetDateTime.class, Values.TIMESTAMPS, (page, at) -> Values.instant(page, at).atOffset(ZoneOffset.UTC)),
      scalar(UUID.class, Values.UUIDS, Values::uuid),
      scalar(byte[].class, Values.BYTES, Values::bytes),
      entry(String.class, new Decoder(String.class, Values.ALL, Values::text)),
      entry(Object.class, new Decoder(Object.class, Values.ALL, Values::natural)));

  private static final ClassValue<Decoder> BY_CLASS = new ClassValue<>() {
    @Override
    protected Decoder computeValue(Class<?> type) {
      Decoder scalar = SCALARS.get(MethodType.methodType(type).wrap().returnType());
      if (scalar != null) {
        return new Decoder(type, scalar.suits, scalar.reader);
      } else if (type.isArray()) {
        return arrayOf(type, type.getComponentType());
      }
      return type.isEnum() ? labels(type) : new Decoder(type, 0, null);
    }
  };

  private static Map.Entry<Class<?>, Decoder> scalar(Class<?> type, long suits, Reader reader) {
    return entry(type, new Decoder(type, suits, present(reader)));
  }

  private static Reader present(Reader reader) {
    return (page, at) -> Values.form(page, at) == Native.PRESENT ? reader.read(page, at) : null;
  }

  /** For a type that no column can be read as, a decoder that suits nothing. */
  static Decoder of(Type type) {
    if (type instanceof ParameterizedType list && list.getRawType() == List.class) {
      return listOf(type, list.getActualTypeArguments()[0]);
    }
    return type instanceof Class<?> plain ? BY_CLASS.get(plain) : new Decoder(type, 0, null);
  }

  static Decoder listOf(Type type, Type elementType) {
    Decoder element = of(elementType);
    return new Decoder(type, element.suits << 32, present((page, at) -> {
      Object[] elements = new Object[Values.length(page, at)];
      for (int position = 0; position < elements.length; position++) {
        if ((elements[position] = element.reader.read(page, Values.element(page, at, position))) == null) {
          return null;
        }
      }
      return List.of(elements);
    }));
  }

  private static Decoder arrayOf(Class<?> type, Class<?> elementType) {
    Decoder element = of(elementType);
    return new Decoder(type, element.suits << 32, present((page, at) -> {
      int length = Values.length(page, at);
      Object array = Array.newInstance(elementType, length);
      for (int position = 0; position < length; position++) {
        int value = Values.element(page, at, position);
        // Reflection would take many times as long as these.
        if (array instanceof long[] longs) {
          longs[position] = Values.bits(page, value);
        } else if (array instanceof int[] ints) {
          ints[position] = (int) Values.bits(page, value);
        } else if (array instanceof double[] doubles) {
          doubles[position] = Values.real(page, value);
        } else if (array instanceof float[] floats) {
          floats[position] = (float) Values.real(page, value);
        } else {
          Object read = element.reader.read(page, value);
          if (read == null) {
            return null;
          }
          Array.set(array, position, read);
        }
      }
      return array;
    }));
  }

  /** A constant reads the label that it prints as, or else its name in upper or lower case. */
  private static Decoder labels(Class<?> type) {
    Map<String, Object> constants = new HashMap<>();
    for (Object constant : type.getEnumConstants()) {
      constants.put(constant.toString(), constant);
      constants.putIfAbsent(((Enum<?>) constant).name(), constant);
      constants.putIfAbsent(((Enum<?>) constant).name().toLowerCase(Locale.ROOT), constant);
    }
    return new Decoder(type, Values.TEXTS, present((page, at) -> constants.get(Values.string(page, at))));
  }
}

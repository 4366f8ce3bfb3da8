package dev.tablecast;

import static java.lang.invoke.MethodType.methodType;

import dev.tablecast.TablecastException.Kind;
import java.lang.invoke.MethodHandle;
import java.lang.invoke.MethodHandles;
import java.lang.reflect.Constructor;
import java.lang.reflect.ParameterizedType;
import java.lang.reflect.RecordComponent;
import java.lang.reflect.Type;
import java.lang.reflect.UndeclaredThrowableException;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.function.Function;

/** Reads the rows of one selection as one type of record. Method handles keep numbers unboxed. */
final class RecordReader<R extends Record> implements Function<Row, R> {
  private static final Map<Type, String> PRIMITIVES = Map.of(boolean.class, "booleanAt", short.class, "shortAt",
      int.class, "intAt", long.class, "longAt", float.class, "floatAt", double.class, "doubleAt");
  private static final MethodHandles.Lookup LOOKUP = MethodHandles.lookup();

  private final Class<R> type;
  private final MethodHandle read;

  RecordReader(Class<R> type, Selection selection) {
    this.type = type;
    RecordComponent[] components = type.getRecordComponents();
    List<String> columns = columnsFor(type, selection);
    try {
      Constructor<R> constructor =
          type.getDeclaredConstructor(Arrays.stream(components).map(RecordComponent::getType).toArray(Class<?>[]::new));
      constructor.setAccessible(true);
      MethodHandle handle = LOOKUP.unreflectConstructor(constructor);
      for (int at = 0; at < components.length; at++) {
        MethodHandle getter = getter(components[at].getGenericType(), selection, selection.position(columns.get(at)));
        handle = MethodHandles.filterArguments(handle, at, getter.asType(methodType(components[at].getType(), Row.class)));
      }
      handle = MethodHandles.permuteArguments(handle, methodType(type, Row.class), new int[components.length]);
      read = handle.asType(methodType(Object.class, Row.class));
    } catch (ReflectiveOperationException error) {
      throw new IllegalStateException("cannot construct " + type.getName(), error);
    }
  }

  /** The name of each component's column. */
  static List<String> columnsFor(Class<? extends Record> type, Selection selection) {
    if (!type.isRecord() || type.getRecordComponents().length == 0) {
      throw new TablecastException(Kind.WRONG_TYPE, type.getName() + " has no component to read a column into");
    }
    return Arrays.stream(type.getRecordComponents()).map(component -> columnFor(component, selection)).toList();
  }

  private static String columnFor(RecordComponent component, Selection selection) {
    if (component.isAnnotationPresent(ColumnName.class)) {
      return component.getAnnotation(ColumnName.class).value();
    }
    String bare = component.getName().replace("_", "");
    List<String> matches = selection.columns.stream().map(Column::name)
        .filter(name -> name.replace("_", "").equalsIgnoreCase(bare)).toList();
    if (matches.size() != 1) {
      throw new TablecastException(Kind.UNKNOWN_NAME, "component " + component.getName() + " matches "
          + matches.size() + " columns of " + selection.table + ", which has " + selection.names()
          + "; name one with @ColumnName");
    }
    return matches.get(0);
  }

  private static MethodHandle getter(Type type, Selection selection, int position)
      throws ReflectiveOperationException {
    if (type instanceof ParameterizedType optional && optional.getRawType() == Optional.class) {
      MethodHandle wrap = LOOKUP.findStatic(Optional.class, "ofNullable", methodType(Optional.class, Object.class));
      return MethodHandles.filterReturnValue(getter(optional.getActualTypeArguments()[0], selection, position), wrap);
    }
    Decoder decoder = Decoder.of(type);
    selection.check(position, decoder.suits(), type);
    if (PRIMITIVES.containsKey(type)) {
      MethodHandle get = LOOKUP.findVirtual(Row.class, PRIMITIVES.get(type), methodType((Class<?>) type, int.class));
      return MethodHandles.insertArguments(get, 1, position);
    }
    MethodHandle get = LOOKUP.findVirtual(Row.class, "objectAt", methodType(Object.class, int.class, Decoder.class));
    return MethodHandles.insertArguments(get, 1, position, decoder);
  }

  @Override
  public R apply(Row row) {
    try {
      return type.cast((Object) read.invokeExact(row));
    } catch (RuntimeException | Error unchecked) {
      throw unchecked;
    } catch (Throwable checked) {
      throw new UndeclaredThrowableException(checked);
    }
  }
}

package dev.tablecast;

import static java.nio.charset.StandardCharsets.UTF_8;

import dev.tablecast.TablecastException.Kind;
import java.io.IOException;
import java.io.InputStream;
import java.io.OutputStream;
import java.lang.ref.Cleaner;
import java.nio.ByteBuffer;
import java.nio.file.Files;
import java.nio.file.Path;

/** The C library. jni.c implements the methods, and checks the constants against tablecast.h. */
final class Native {
  static final int PRESENT = 0, NULL = 1, ESCAPED = 2, ABSENT = 3;
  static final int BOOL = 1, INT2 = 2, INT4 = 3, OID = 4, INT8 = 5, FLOAT4 = 6, FLOAT8 = 7;
  static final int DATE = 8, TIME = 9, TIMESTAMP = 10, TIMESTAMPTZ = 11, DECIMAL = 12;
  static final int WIDE_DECIMAL = 13, UUID = 14, BYTEA = 15, TEXT = 16, NUMERIC = 17;
  static final int PREFIX = 0, STARTS_WITH = 1, RANGE = 2;
  static final int NOT_READY = 1, UNKNOWN_FORMAT = 2, DAMAGED = 3, IO = 4, UNKNOWN_NAME = 5;
  static final int BAD_KEY = 6, CLOSED = 8, INVALID = 9;
  static final int VALUE_SIZE = 16, VIEW_SIZE = 32, TABLE_SIZE = 10_000;

  /** Closes the handles that a program has lost. */
  static final Cleaner CLEANER = Cleaner.create();

  static {
    String installed = System.getProperty("tablecast.library");
    if (installed != null) {
      System.load(installed);
    } else {
      loadFromJar();
    }
  }

  private Native() {}

  private static void loadFromJar() {
    String machine = System.getProperty("os.arch").replace("amd64", "x86_64");
    String platform = System.getProperty("os.name").replace("Linux", "linux") + "-" + machine;
    try (InputStream library = Native.class.getResourceAsStream(platform + "/libtablecast_jni.so")) {
      if (library == null) {
        throw new UnsatisfiedLinkError("this tablecast.jar was not built for " + platform);
      }
      Path file = Files.createTempFile("libtablecast_jni", ".so").toAbsolutePath();
      try {
        try (OutputStream copy = Files.newOutputStream(file)) {
          library.transferTo(copy);
        }
        System.load(file.toString());
      } finally {
        Files.delete(file);
      }
    } catch (IOException error) {
      throw new UnsatisfiedLinkError("cannot unpack Tablecast's native library (" + error
          + "); make java.io.tmpdir writable, or set tablecast.library to an unpacked copy");
    }
  }

  /** Called by jni.c. */
  private static void fail(int status, byte[] message) {
    Kind kind = switch (status) {
      case NOT_READY -> Kind.NOT_READY;
      case UNKNOWN_FORMAT -> Kind.UNKNOWN_FORMAT;
      case DAMAGED -> Kind.DAMAGED;
      case IO -> Kind.IO;
      case UNKNOWN_NAME -> Kind.UNKNOWN_NAME;
      case BAD_KEY -> Kind.BAD_KEY;
      case CLOSED -> Kind.CLOSED;
      case INVALID -> Kind.INVALID;
      default -> Kind.INTERNAL;
    };
    throw new TablecastException(kind, new String(message, UTF_8));
  }

  static native long address(ByteBuffer buffer);

  static native long open(long name);

  static native void close(long dataset);

  static native long age(long dataset);

  static native boolean openView(long dataset, long out);

  static native boolean viewFrom(long dataset, long version, long out);

  static native boolean viewThrough(long dataset, long lsn, long out);

  static native int waitForSignal(long dataset, int seen, long timeoutMillis);

  static native void closeView(long view);

  static native String version(long epoch, long position);

  static native void verify(long view);

  /** The names are the table's and then the columns'. Returns the table's position. */
  static native int select(long view, long names, int columns, long out);

  static native long rowCount(long view, long table);

  static native long tables(long view, long out, int capacity);

  static native long columns(long view, long table, long out, int capacity);

  static native long indexes(long view, long table, long out, int capacity);

  static native long get(long view, long table, long key, int parts, long out, int capacity);

  static native long getMany(long view, long table, long keys, int parts, int count, long out, int capacity);

  static native long scan(long view, long table, int kind, boolean reverse, boolean excludeStart,
      boolean excludeEnd, long index, long keys, int parts, int endParts, int limit, long out, int capacity);

  static native long changes(long view, long table, long oldView, long oldTable, int limit, long out, int capacity);

  static native long next(long view, long cursor, int limit, long out, int capacity);

  static native void closeCursor(long view, long cursor);

  static native long text(long value, long out, int capacity);

  static native long openWatch(long dataset, long names, int count);

  static native boolean watchView(long watch, long out);

  /** Writes the new view, and then the one before. */
  static native boolean pollWatch(long watch, long out);

  static native void closeWatch(long watch);

  static native void buildFixture(long fileAndDirectory);
}

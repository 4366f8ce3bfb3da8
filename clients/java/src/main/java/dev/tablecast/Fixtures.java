package dev.tablecast;

import java.nio.file.Path;
import java.util.List;

/** Builds copies from small files, so that an application's tests need no database. */
public final class Fixtures {
  private Fixtures() {}

  /**
   * Writes the tables that a fixture file describes to a directory, which {@link Dataset#open(Path)} reads. A
   * copy that is there is replaced by a later version, which its readers and watches see.
   */
  public static void build(Path file, Path directory) {
    try (Scratch scratch = Scratch.take()) {
      Native.buildFixture(scratch.arguments.names(List.of(file.toString(), directory.toString())));
    }
  }
}

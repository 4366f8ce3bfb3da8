// What is particular to C: memory, handles and bad arguments. Its arguments are clients/testdata and a
// directory for a copy.

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <tablecast.h>

#define EXPECT(condition)                                                                      \
  do {                                                                                         \
    if (!(condition)) {                                                                        \
      fprintf(stderr, "line %d: %s (last error: %s)\n", __LINE__, #condition, tablecast_error()); \
      exit(1);                                                                                 \
    }                                                                                          \
  } while (0)
#define OK(call) EXPECT((call) == TABLECAST_OK)

static char fixture[4096];
static const char *directory;
static tablecast_dataset dataset;
static tablecast_table products;

static tablecast_view view_with_products(void) {
  tablecast_view view;
  OK(tablecast_view_open(dataset, &view));
  OK(tablecast_select(&view, "products", (const char *[]){"title", "price", "tags"}, 3, &products));
  return view;
}

static void a_row_outlives_its_view(void) {
  tablecast_view view = view_with_products();
  tablecast_rows rows = {0}, text = {0};
  tablecast_value key = tablecast_integer_key(1);
  OK(tablecast_get(&view, &products, &key, 1, &rows));
  OK(tablecast_view_verify(&view));
  tablecast_view_close(&view);
  EXPECT(rows.count == 1 && strcmp(rows.values[0].as.text, "Kettle") == 0);
  EXPECT(rows.values[1].as.integer == 1999 && rows.values[1].scale == 2);
  EXPECT(rows.values[2].length == 2 && strcmp(rows.values[2].as.elements[1].as.text, "né") == 0);
  OK(tablecast_text(&rows.values[2], &text));
  EXPECT(strcmp(text.values->as.text, "{red,né}") == 0);
  tablecast_rows_free(&rows);
  tablecast_rows_free(&rows);
  tablecast_rows_free(&text);
}

static void fixed_memory_of_any_size_is_never_overrun(void) {
  tablecast_view view = view_with_products();
  tablecast_value memory[64], untouched[64];
  memset(untouched, 0x5a, sizeof untouched);
  size_t refused = 0;
  for (size_t capacity = 0; capacity < 512; capacity++) {
    memcpy(memory, untouched, sizeof memory);
    tablecast_rows rows = {.values = memory, .capacity = capacity, .fixed = true};
    tablecast_status status = tablecast_scan(&view, &products, &(tablecast_query){.reverse = true}, 9, &rows);
    char initials[4] = {0};
    for (size_t seen = 0; status == TABLECAST_OK; status = tablecast_next(&view, rows.cursor, 9, &rows)) {
      for (size_t at = 0; at < rows.count && seen < 3; at++) initials[seen++] = *memory[3 * at].as.text;
      if (!rows.cursor) break;
    }
    EXPECT(memcmp((char *)memory + capacity, untouched, sizeof memory - capacity) == 0);
    if (status == TABLECAST_TOO_SMALL) {
      EXPECT(rows.size > capacity);
      refused++;
    } else {
      EXPECT(status == TABLECAST_OK && strcmp(initials, "T?K") == 0);
    }
  }
  EXPECT(refused > 48 && refused < 256);
  tablecast_view_close(&view);
}

static void bad_arguments_are_errors(void) {
  tablecast_view view = view_with_products();
  tablecast_rows rows = {0};
  tablecast_value key = tablecast_integer_key(1), not_utf8 = tablecast_text_key("\xff"), unknown = {.type = 99};
  tablecast_watch watch;
  EXPECT(tablecast_open(NULL, &dataset) == TABLECAST_INVALID);
  EXPECT(tablecast_view_open(dataset, NULL) == TABLECAST_INVALID);
  EXPECT(tablecast_get(&view, NULL, &key, 1, &rows) == TABLECAST_INVALID);
  EXPECT(tablecast_get(&view, &products, NULL, 1, &rows) == TABLECAST_INVALID);
  EXPECT(tablecast_get(&view, &products, &key, 1, NULL) == TABLECAST_INVALID);
  EXPECT(tablecast_get(&view, &products, &unknown, 1, &rows) == TABLECAST_INVALID);
  EXPECT(tablecast_get(&view, &products, &not_utf8, 1, &rows) == TABLECAST_BAD_KEY);
  EXPECT(tablecast_get(&view, &products, &key, 0, &rows) == TABLECAST_BAD_KEY);
  EXPECT(tablecast_get(&(tablecast_view){0}, &products, &key, 1, &rows) == TABLECAST_CLOSED);
  EXPECT(tablecast_scan(&view, &products, &(tablecast_query){0}, 0, &rows) == TABLECAST_INVALID);
  EXPECT(tablecast_scan(&view, &products, &(tablecast_query){.kind = 9}, 1, &rows) == TABLECAST_INVALID);
  EXPECT(tablecast_changes(&view, &products, &view, NULL, 1, &rows) == TABLECAST_INVALID);
  EXPECT(tablecast_watch_open(dataset, NULL, 0, &watch) == TABLECAST_INVALID);
  EXPECT(tablecast_wait_for_version(dataset, "soon", 0, &view) == TABLECAST_INVALID);
  EXPECT(strstr(tablecast_error(), "\"soon\" is not a version"));

  OK(tablecast_scan(&view, &products, &(tablecast_query){0}, 1, &rows));
  tablecast_cursor_close(&view, rows.cursor);
  EXPECT(tablecast_next(&view, rows.cursor, 1, &rows) == TABLECAST_CLOSED);
  tablecast_view_close(&view);
  tablecast_rows_free(&rows);
}

static void a_table_from_another_schema_is_refused(void) {
  tablecast_view before = view_with_products(), after;
  tablecast_rows rows = {0};
  tablecast_value key = tablecast_integer_key(1);
  OK(tablecast_build_fixture(fixture, directory));
  OK(tablecast_view_open(dataset, &after));
  EXPECT(after.schema != before.schema);
  EXPECT(tablecast_get(&after, &products, &key, 1, &rows) == TABLECAST_SCHEMA_CHANGED);
  OK(tablecast_get(&before, &products, &key, 1, &rows));
  tablecast_view_close(&before);
  tablecast_view_close(&after);
  tablecast_rows_free(&rows);
}

static pthread_barrier_t has_read;

static void *read_until_closed(void *view) {
  tablecast_rows rows = {0};
  tablecast_status status;
  for (int round = 0;; round++) {
    status = tablecast_scan(view, &products, &(tablecast_query){0}, 1, &rows);
    if (round == 0) pthread_barrier_wait(&has_read);
    if (status != TABLECAST_OK) break;
    EXPECT(strcmp(rows.values[0].as.text, "Kettle") == 0);
  }
  EXPECT(status == TABLECAST_CLOSED);
  tablecast_rows_free(&rows);
  return NULL;
}

static void closing_a_view_ends_another_threads_reads(void) {
  pthread_barrier_init(&has_read, NULL, 2);
  for (int round = 0; round < 100; round++) {
    // With the dataset closed, closing the view unmaps its files.
    tablecast_view view = view_with_products();
    tablecast_close(dataset);
    pthread_t reader;
    EXPECT(pthread_create(&reader, NULL, read_until_closed, &view) == 0);
    pthread_barrier_wait(&has_read);
    tablecast_view_close(&view);
    pthread_join(reader, NULL);
    OK(tablecast_open(directory, &dataset));
  }
}

int main(int count, char **arguments) {
  EXPECT(count == 3);
  snprintf(fixture, sizeof fixture, "%s/catalog.yaml", arguments[1]);
  directory = arguments[2];
  OK(tablecast_build_fixture(fixture, directory));
  OK(tablecast_open(directory, &dataset));
  a_row_outlives_its_view();
  fixed_memory_of_any_size_is_never_overrun();
  bad_arguments_are_errors();
  a_table_from_another_schema_is_refused();
  closing_a_view_ends_another_threads_reads();
  tablecast_close(dataset);
  puts("The C client's tests passed");
  return 0;
}

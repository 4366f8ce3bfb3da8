// The methods of dev.tablecast.Native. Each takes numbers alone, some of them addresses in direct
// buffers, which makes a call as cheap as JNI allows.

#include <stdlib.h>
#include <tablecast.h>

#include "dev_tablecast_Native.h"

#define METHOD(result, name, ...)                             \
  JNIEXPORT result JNICALL Java_dev_tablecast_Native_##name( \
      __attribute__((unused)) JNIEnv *env, __attribute__((unused)) jclass owner, __VA_ARGS__)
#define AT(address) ((void *)(intptr_t)(address))
#define DATASET(number) ((tablecast_dataset){(uint64_t)(number)})
#define VIEW(number) (&(tablecast_view){.id = (uint64_t)(number)})
#define WATCH(number) ((tablecast_watch){(uint64_t)(number)})
#define CHECK(call) check(env, owner, call)

// What Java assumes of the ABI.
#define SAME(name) _Static_assert(dev_tablecast_Native_##name == TABLECAST_##name, #name)
SAME(PRESENT); SAME(NULL); SAME(ESCAPED); SAME(ABSENT);
SAME(BOOL); SAME(INT2); SAME(INT4); SAME(OID); SAME(INT8); SAME(FLOAT4); SAME(FLOAT8);
SAME(DATE); SAME(TIME); SAME(TIMESTAMP); SAME(TIMESTAMPTZ); SAME(DECIMAL); SAME(WIDE_DECIMAL);
SAME(UUID); SAME(BYTEA); SAME(TEXT); SAME(NUMERIC); SAME(PREFIX); SAME(STARTS_WITH); SAME(RANGE);
SAME(NOT_READY); SAME(UNKNOWN_FORMAT); SAME(DAMAGED); SAME(IO); SAME(UNKNOWN_NAME); SAME(BAD_KEY);
SAME(CLOSED); SAME(INVALID);
_Static_assert(dev_tablecast_Native_VALUE_SIZE == sizeof(tablecast_value), "a value's size");
_Static_assert(dev_tablecast_Native_VIEW_SIZE == sizeof(tablecast_view), "a view's size");
_Static_assert(dev_tablecast_Native_TABLE_SIZE == sizeof(tablecast_table), "a table's size");

static void fail(JNIEnv *env, jclass owner, tablecast_status status, const char *message) {
  // As bytes, because JNI's own strings are not quite UTF-8.
  jsize length = (jsize)strlen(message);
  jbyteArray bytes = (*env)->NewByteArray(env, length);
  jmethodID method = bytes ? (*env)->GetStaticMethodID(env, owner, "fail", "(I[B)V") : NULL;
  if (method) {
    (*env)->SetByteArrayRegion(env, bytes, 0, length, (const jbyte *)message);
    (*env)->CallStaticVoidMethod(env, owner, method, status, bytes);
  }
}

// Says whether the call succeeded, and throws unless that is only a matter of time.
static bool check(JNIEnv *env, jclass owner, tablecast_status status) {
  if (status != TABLECAST_OK && status != TABLECAST_TIMEOUT) fail(env, owner, status, tablecast_error());
  return status == TABLECAST_OK;
}

// Writes the cursor at `out`, and the page one value later. Returns the page's rows and size in two
// halves, or minus the size that it needs.
#define PAGE(call)                                                                                  \
  tablecast_rows rows = {.values = (tablecast_value *)AT(out) + 1, .capacity = (size_t)capacity,    \
                         .fixed = true, .offsets = true};                                           \
  tablecast_status status = call;                                                                   \
  if (status == TABLECAST_TOO_SMALL) return -(jlong)rows.size;                                      \
  *(uint64_t *)AT(out) = rows.cursor;                                                               \
  return CHECK(status) ? (jlong)(rows.count << 32 | rows.size) : 0

// Lists the `count` strings that lie one after another. The caller frees the list.
static const char **split(JNIEnv *env, jclass owner, const char *strings, jint count) {
  const char **list = calloc((size_t)count + 1, sizeof *list);
  if (!list) fail(env, owner, TABLECAST_IO, "out of memory");
  for (jint at = 0; list && at < count; at++, strings += strlen(strings) + 1) list[at] = strings;
  return list;
}

METHOD(jlong, address, jobject buffer) {
  return (jlong)(intptr_t)(*env)->GetDirectBufferAddress(env, buffer);
}

METHOD(jlong, open, jlong name) {
  tablecast_dataset dataset = {0};
  CHECK(tablecast_open(AT(name), &dataset));
  return (jlong)dataset.id;
}

METHOD(void, close, jlong dataset) { tablecast_close(DATASET(dataset)); }

METHOD(jlong, age, jlong dataset) {
  int64_t microseconds = 0;
  CHECK(tablecast_age(DATASET(dataset), &microseconds));
  return microseconds;
}

METHOD(jboolean, openView, jlong dataset, jlong out) {
  return CHECK(tablecast_view_open(DATASET(dataset), AT(out)));
}

METHOD(jboolean, viewFrom, jlong dataset, jlong version, jlong out) {
  return CHECK(tablecast_wait_for_version(DATASET(dataset), AT(version), 0, AT(out)));
}

METHOD(jboolean, viewThrough, jlong dataset, jlong lsn, jlong out) {
  return CHECK(tablecast_wait_for_lsn(DATASET(dataset), AT(lsn), 0, AT(out)));
}

METHOD(jint, waitForSignal, jlong dataset, jint seen, jlong timeout_ms) {
  uint32_t signal = (uint32_t)seen;
  CHECK(tablecast_wait_for_signal(DATASET(dataset), &signal, timeout_ms));
  return (jint)signal;
}

METHOD(void, closeView, jlong view) { tablecast_view_close(VIEW(view)); }

METHOD(jstring, version, jlong epoch, jlong position) {
  char text[TABLECAST_VERSION_SIZE];
  tablecast_view view = {.epoch = (uint64_t)epoch, .position = (uint64_t)position};
  return CHECK(tablecast_view_version(&view, text)) ? (*env)->NewStringUTF(env, text) : NULL;
}

METHOD(void, verify, jlong view) { CHECK(tablecast_view_verify(VIEW(view))); }

METHOD(jint, select, jlong view, jlong names, jint columns, jlong out) {
  tablecast_table *table = AT(out);
  const char **list = split(env, owner, AT(names), 1 + columns);
  bool done = list && CHECK(tablecast_select(VIEW(view), list[0], list + 1, (size_t)columns, table));
  free(list);
  return done ? (jint)table->position : 0;
}

METHOD(jlong, rowCount, jlong view, jlong table) {
  uint64_t count = 0;
  CHECK(tablecast_row_count(VIEW(view), AT(table), &count));
  return (jlong)count;
}

METHOD(jlong, tables, jlong view, jlong out, jint capacity) { PAGE(tablecast_tables(VIEW(view), &rows)); }

METHOD(jlong, columns, jlong view, jlong table, jlong out, jint capacity) {
  PAGE(tablecast_columns(VIEW(view), AT(table), &rows));
}

METHOD(jlong, indexes, jlong view, jlong table, jlong out, jint capacity) {
  PAGE(tablecast_indexes(VIEW(view), AT(table), &rows));
}

METHOD(jlong, get, jlong view, jlong table, jlong key, jint parts, jlong out, jint capacity) {
  PAGE(tablecast_get(VIEW(view), AT(table), AT(key), (size_t)parts, &rows));
}

METHOD(jlong, getMany, jlong view, jlong table, jlong keys, jint parts, jint count, jlong out, jint capacity) {
  PAGE(tablecast_get_many(VIEW(view), AT(table), AT(keys), (size_t)parts, (size_t)count, &rows));
}

METHOD(jlong, scan, jlong view, jlong table, jint kind, jboolean reverse, jboolean exclude_start,
       jboolean exclude_end, jlong index, jlong keys, jint parts, jint end_parts, jint limit, jlong out,
       jint capacity) {
  const tablecast_value *start = AT(keys);
  tablecast_query query = {(uint8_t)kind, reverse, exclude_start, exclude_end, AT(index),
                           start, (size_t)parts, start + parts, (size_t)end_parts};
  PAGE(tablecast_scan(VIEW(view), AT(table), &query, (size_t)limit, &rows));
}

METHOD(jlong, changes, jlong view, jlong table, jlong old_view, jlong old_table, jint limit, jlong out,
       jint capacity) {
  PAGE(tablecast_changes(VIEW(view), AT(table), VIEW(old_view), AT(old_table), (size_t)limit, &rows));
}

METHOD(jlong, next, jlong view, jlong cursor, jint limit, jlong out, jint capacity) {
  PAGE(tablecast_next(VIEW(view), (uint64_t)cursor, (size_t)limit, &rows));
}

METHOD(void, closeCursor, jlong view, jlong cursor) { tablecast_cursor_close(VIEW(view), (uint64_t)cursor); }

METHOD(jlong, text, jlong value, jlong out, jint capacity) { PAGE(tablecast_text(AT(value), &rows)); }

METHOD(jlong, openWatch, jlong dataset, jlong names, jint count) {
  tablecast_watch watch = {0};
  const char **list = split(env, owner, AT(names), count);
  if (list) CHECK(tablecast_watch_open(DATASET(dataset), list, (size_t)count, &watch));
  free(list);
  return (jlong)watch.id;
}

METHOD(jboolean, watchView, jlong watch, jlong out) { return CHECK(tablecast_watch_view(WATCH(watch), AT(out))); }

METHOD(jboolean, pollWatch, jlong watch, jlong out) {
  tablecast_view *views = AT(out);
  return CHECK(tablecast_watch_next(WATCH(watch), 0, &views[0], &views[1]));
}

METHOD(void, closeWatch, jlong watch) { tablecast_watch_close(WATCH(watch)); }

METHOD(void, buildFixture, jlong file_and_directory) {
  const char *file = AT(file_and_directory);
  CHECK(tablecast_build_fixture(file, file + strlen(file) + 1));
}

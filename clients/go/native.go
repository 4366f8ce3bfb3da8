package tablecast

/*
#cgo pkg-config: tablecast-static
#include <stdio.h>
#include <tablecast.h>

// A goroutine may change threads between two calls, so a page brings its error's message along.
typedef struct {
	tablecast_status status;
	size_t capacity, size, count;
	uint64_t cursor;
	char message[2048];
} page;

// Go's memory crosses as bytes, in which cgo need not look for pointers. Structs cross by their
// addresses, because copying one that was just written stalls the processor.
#define VALUES(bytes) ((tablecast_value *)(bytes))
#define PAGE(call) \
	tablecast_rows rows = {.values = VALUES(out), .capacity = p->capacity, .fixed = true, .offsets = true}; \
	p->status = call; \
	p->size = rows.size, p->count = rows.count, p->cursor = rows.cursor; \
	if (p->status != TABLECAST_OK) snprintf(p->message, sizeof p->message, "%s", tablecast_error())

static void get(tablecast_view *view, tablecast_table *table, char *key, size_t parts, char *out, page *p) {
	PAGE(tablecast_get(view, table, VALUES(key), parts, &rows));
}

static void get_many(tablecast_view *view, tablecast_table *table, char *keys, size_t parts, size_t count,
		char *out, page *p) {
	PAGE(tablecast_get_many(view, table, VALUES(keys), parts, count, &rows));
}

static void scan(tablecast_view *view, tablecast_table *table, uint8_t kind, bool reverse, bool exclude_start,
		bool exclude_end, char *index, char *keys, size_t parts, size_t end_parts, size_t limit,
		char *out, page *p) {
	tablecast_query query = {kind, reverse, exclude_start, exclude_end, index,
		VALUES(keys), parts, VALUES(keys) + parts, end_parts};
	PAGE(tablecast_scan(view, table, &query, limit, &rows));
}

static void changes(tablecast_view *view, tablecast_table *table, tablecast_view *old_view,
		tablecast_table *old_table, size_t limit, char *out, page *p) {
	PAGE(tablecast_changes(view, table, old_view, old_table, limit, &rows));
}

static void next(tablecast_view *view, uint64_t cursor, size_t limit, char *out, page *p) {
	PAGE(tablecast_next(view, cursor, limit, &rows));
}

static void tables(tablecast_view *view, char *out, page *p) { PAGE(tablecast_tables(view, &rows)); }

static void columns(tablecast_view *view, tablecast_table *table, char *out, page *p) {
	PAGE(tablecast_columns(view, table, &rows));
}

static void indexes(tablecast_view *view, tablecast_table *table, char *out, page *p) {
	PAGE(tablecast_indexes(view, table, &rows));
}

static void text(char *value, char *out, page *p) { PAGE(tablecast_text(VALUES(value), &rows)); }
*/
import "C"

import (
	"runtime"
	"strings"
	"sync"
	"time"
	"unsafe"
)

// This file is the package's only use of C.

type (
	datasetHandle C.tablecast_dataset
	viewHandle    C.tablecast_view
	watchHandle   C.tablecast_watch
	nativeTable   = C.tablecast_table
)

const (
	formPresent = C.TABLECAST_PRESENT
	formNull    = C.TABLECAST_NULL
	formEscaped = C.TABLECAST_ESCAPED
	formAbsent  = C.TABLECAST_ABSENT

	typeBool        = C.TABLECAST_BOOL
	typeInt2        = C.TABLECAST_INT2
	typeInt4        = C.TABLECAST_INT4
	typeOid         = C.TABLECAST_OID
	typeInt8        = C.TABLECAST_INT8
	typeFloat4      = C.TABLECAST_FLOAT4
	typeFloat8      = C.TABLECAST_FLOAT8
	typeDate        = C.TABLECAST_DATE
	typeTime        = C.TABLECAST_TIME
	typeTimestamp   = C.TABLECAST_TIMESTAMP
	typeTimestampTz = C.TABLECAST_TIMESTAMPTZ
	typeDecimal     = C.TABLECAST_DECIMAL
	typeWideDecimal = C.TABLECAST_WIDE_DECIMAL
	typeUUID        = C.TABLECAST_UUID
	typeBytea       = C.TABLECAST_BYTEA
	typeText        = C.TABLECAST_TEXT
	typeNumeric     = C.TABLECAST_NUMERIC
	typeJSON        = C.TABLECAST_JSON

	byPrefix     = C.TABLECAST_PREFIX
	byStartsWith = C.TABLECAST_STARTS_WITH
	byRange      = C.TABLECAST_RANGE

	valueSize = C.sizeof_tablecast_value
)

// This compiles only while Go's value is as large as C's.
var _ [valueSize]byte = [unsafe.Sizeof(value{})]byte{}

var errorKinds = map[C.tablecast_status]error{
	C.TABLECAST_NOT_READY:      ErrNotReady,
	C.TABLECAST_UNKNOWN_FORMAT: ErrUnknownFormat,
	C.TABLECAST_DAMAGED:        ErrDamaged,
	C.TABLECAST_IO:             ErrIO,
	C.TABLECAST_UNKNOWN_NAME:   ErrUnknownName,
	C.TABLECAST_BAD_KEY:        ErrBadKey,
	C.TABLECAST_TIMEOUT:        errNotYet,
	C.TABLECAST_CLOSED:         ErrClosed,
	C.TABLECAST_INVALID:        ErrInvalid,
}

// call stays on one thread until it has read that thread's error.
func call(function func() C.tablecast_status) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if status := function(); status != C.TABLECAST_OK {
		return &failure{errorKinds[status], C.GoString(C.tablecast_error())}
	}
	return nil
}

// terminated spells out any zero byte, at which C would otherwise see another name end.
func terminated(text string) []byte {
	return append([]byte(strings.ReplaceAll(text, "\x00", `\0`)), 0)
}

func cString(text string) *C.char {
	return (*C.char)(unsafe.Pointer(&terminated(text)[0]))
}

// cStrings are good until the pinner lets go.
func cStrings(pinner *runtime.Pinner, texts []string) (**C.char, C.size_t) {
	list := make([]*C.char, len(texts)+1)
	for at, text := range texts {
		list[at] = cString(text)
		pinner.Pin(list[at])
	}
	return &list[0], C.size_t(len(texts))
}

func openDataset(name string) (datasetHandle, error) {
	var dataset C.tablecast_dataset
	err := call(func() C.tablecast_status { return C.tablecast_open(cString(name), &dataset) })
	return datasetHandle(dataset), err
}

func (d datasetHandle) close() { C.tablecast_close(C.tablecast_dataset(d)) }

func (d datasetHandle) view() (viewHandle, error) {
	var view C.tablecast_view
	err := call(func() C.tablecast_status { return C.tablecast_view_open(C.tablecast_dataset(d), &view) })
	return viewHandle(view), err
}

func (d datasetHandle) age() (time.Duration, error) {
	var micros C.int64_t
	err := call(func() C.tablecast_status { return C.tablecast_age(C.tablecast_dataset(d), &micros) })
	return time.Duration(micros) * time.Microsecond, err
}

func (d datasetHandle) viewFrom(version string) (viewHandle, error) {
	var view C.tablecast_view
	err := call(func() C.tablecast_status {
		return C.tablecast_wait_for_version(C.tablecast_dataset(d), cString(version), 0, &view)
	})
	return viewHandle(view), err
}

func (d datasetHandle) viewThrough(lsn string) (viewHandle, error) {
	var view C.tablecast_view
	err := call(func() C.tablecast_status {
		return C.tablecast_wait_for_lsn(C.tablecast_dataset(d), cString(lsn), 0, &view)
	})
	return viewHandle(view), err
}

func (d datasetHandle) waitForSignal(seen uint32, timeout time.Duration) (uint32, error) {
	signal := C.uint32_t(seen)
	err := call(func() C.tablecast_status {
		return C.tablecast_wait_for_signal(C.tablecast_dataset(d), &signal, C.int64_t(timeout.Milliseconds()))
	})
	return uint32(signal), err
}

func (d datasetHandle) watch(tables []string) (watchHandle, error) {
	var pinner runtime.Pinner
	defer pinner.Unpin()
	names, count := cStrings(&pinner, tables)
	var watch C.tablecast_watch
	err := call(func() C.tablecast_status {
		return C.tablecast_watch_open(C.tablecast_dataset(d), names, count, &watch)
	})
	return watchHandle(watch), err
}

func (w watchHandle) close() { C.tablecast_watch_close(C.tablecast_watch(w)) }

func (w watchHandle) view() (viewHandle, error) {
	var view C.tablecast_view
	err := call(func() C.tablecast_status { return C.tablecast_watch_view(C.tablecast_watch(w), &view) })
	return viewHandle(view), err
}

func (w watchHandle) poll() (viewHandle, viewHandle, error) {
	var view, previous C.tablecast_view
	err := call(func() C.tablecast_status {
		return C.tablecast_watch_next(C.tablecast_watch(w), 0, &view, &previous)
	})
	return viewHandle(view), viewHandle(previous), err
}

func (v *viewHandle) native() *C.tablecast_view { return (*C.tablecast_view)(v) }

// close takes a copy, because a cleanup must not point into what it cleans up.
func (v viewHandle) close() { C.tablecast_view_close(v.native()) }

func (v *viewHandle) schemaID() uint64 { return uint64(v.schema) }

func (v *viewHandle) version() string {
	var text [C.TABLECAST_VERSION_SIZE]C.char
	C.tablecast_view_version(v.native(), &text[0])
	return C.GoString(&text[0])
}

func (v *viewHandle) verify() error {
	return call(func() C.tablecast_status { return C.tablecast_view_verify(v.native()) })
}

// choose also returns the table's position among the view's.
func (v *viewHandle) choose(name string, columns []string) (*nativeTable, int, error) {
	var pinner runtime.Pinner
	defer pinner.Unpin()
	names, count := cStrings(&pinner, columns)
	table := new(nativeTable)
	err := call(func() C.tablecast_status {
		return C.tablecast_select(v.native(), cString(name), names, count, table)
	})
	return table, int(table.position), err
}

func (v *viewHandle) rowCount(table *nativeTable) (int64, error) {
	var count C.uint64_t
	err := call(func() C.tablecast_status { return C.tablecast_row_count(v.native(), table, &count) })
	return int64(count), err
}

func (v *viewHandle) closeCursor(cursor uint64) {
	C.tablecast_cursor_close(v.native(), C.uint64_t(cursor))
}

// A buffer carries a call's keys to C, and its result back.
type buffer struct {
	keys keys
	// page is the last result: the values of its rows, and then their contents.
	page    []value
	rows    int
	cursor  uint64
	outcome C.page
}

const (
	usualBuffer   = 64 << 10
	largestBuffer = 16 << 20
)

var buffers = sync.Pool{New: func() any {
	return &buffer{keys: make(keys, 0, 64), page: make([]value, usualBuffer/valueSize)}
}}

func takeBuffer() *buffer { return buffers.Get().(*buffer) }

func (b *buffer) release() {
	if cap(b.page)+cap(b.keys) <= largestBuffer/valueSize {
		buffers.Put(b)
	}
}

func address(values []value) *C.char { return (*C.char)(unsafe.Pointer(unsafe.SliceData(values))) }

// fill makes a call, again with more memory until the result fits.
func (b *buffer) fill(call func(out *C.char)) error {
	for {
		b.outcome.capacity = C.size_t(cap(b.page) * valueSize)
		call(address(b.page))
		values := int((b.outcome.size + valueSize - 1) / valueSize)
		b.rows, b.cursor = int(b.outcome.count), uint64(b.outcome.cursor)
		switch b.outcome.status {
		case C.TABLECAST_OK:
			b.page = b.page[:values]
			return nil
		case C.TABLECAST_TOO_SMALL:
			b.page = make([]value, 2*values)
		default:
			return &failure{errorKinds[b.outcome.status], C.GoString(&b.outcome.message[0])}
		}
	}
}

func (b *buffer) get(view *View, table *nativeTable, parts int) error {
	return b.fill(func(out *C.char) {
		C.get(view.handle.native(), table, address(b.keys), C.size_t(parts), out, &b.outcome)
	})
}

func (b *buffer) getMany(view *View, table *nativeTable, parts, count int) error {
	return b.fill(func(out *C.char) {
		C.get_many(view.handle.native(), table, address(b.keys), C.size_t(parts), C.size_t(count), out, &b.outcome)
	})
}

func (b *buffer) scan(view *View, table *nativeTable, q query, reverse bool, limit int) error {
	var index *C.char
	if q.indexed {
		index = cString(q.index)
	}
	return b.fill(func(out *C.char) {
		C.scan(view.handle.native(), table, C.uint8_t(q.kind), C.bool(reverse), C.bool(q.start.exclusive),
			C.bool(q.end.exclusive), index, address(b.keys), C.size_t(len(q.start.key)),
			C.size_t(len(q.end.key)), C.size_t(limit), out, &b.outcome)
	})
}

func (b *buffer) changes(view *View, table *nativeTable, old *View, oldTable *nativeTable, limit int) error {
	return b.fill(func(out *C.char) {
		C.changes(view.handle.native(), table, old.handle.native(), oldTable, C.size_t(limit), out, &b.outcome)
	})
}

func (b *buffer) next(view *View, limit int) error {
	cursor := C.uint64_t(b.cursor)
	return b.fill(func(out *C.char) {
		C.next(view.handle.native(), cursor, C.size_t(limit), out, &b.outcome)
	})
}

func (b *buffer) tables(view *View) error {
	return b.fill(func(out *C.char) {
		C.tables(view.handle.native(), out, &b.outcome)
	})
}

func (b *buffer) columns(view *View, table *nativeTable) error {
	return b.fill(func(out *C.char) {
		C.columns(view.handle.native(), table, out, &b.outcome)
	})
}

func (b *buffer) indexes(view *View, table *nativeTable) error {
	return b.fill(func(out *C.char) {
		C.indexes(view.handle.native(), table, out, &b.outcome)
	})
}

func (b *buffer) text(of *value) error {
	return b.fill(func(out *C.char) {
		C.text((*C.char)(unsafe.Pointer(of)), out, &b.outcome)
	})
}

package tablecast

import (
	"reflect"
	"slices"
	"time"
	"unsafe"
)

// A Row is a copy of one row, whose columns are read by name. A getter fails with [ErrWrongType],
// [ErrNull] or [ErrUnrepresentable] where its type cannot hold the cell. [Value] reads other types.
type Row struct {
	selection *selection
	// values start with the row's own, and go on to the end of their contents.
	values []value
}

func (r Row) position(column string) (int, error) {
	if r.selection == nil {
		return 0, errNoRow
	}
	return r.selection.position(column)
}

var errNoRow = fail(ErrInvalid, "this is the zero Row, which stands for one that was not found")

func get[T any](r Row, column string, as scalar) (result T, err error) {
	at, err := r.position(column)
	if err != nil {
		return result, err
	}
	if !as.suits(&r.values[at]) {
		return result, r.selection.wrongType(at, reflect.TypeFor[T]())
	}
	if err := as.store(unsafe.Pointer(&result), &r.values[at]); err != nil {
		return result, r.selection.unreadable(at, err)
	}
	return result, nil
}

// Bool reads a bool.
func (r Row) Bool(column string) (bool, error) { return get[bool](r, column, asBool) }

// Int64 reads any integer, or an oid.
func (r Row) Int64(column string) (int64, error) { return get[int64](r, column, asInt64) }

// Float64 reads a float4 or a float8.
func (r Row) Float64(column string) (float64, error) { return get[float64](r, column, asFloat64) }

// Decimal reads a numeric(p, s) with p up to 38.
func (r Row) Decimal(column string) (Decimal, error) { return get[Decimal](r, column, asDecimal) }

// Time reads a timestamp, with or without a time zone, or a date, in UTC.
func (r Row) Time(column string) (time.Time, error) { return get[time.Time](r, column, asTime) }

// Duration reads a time of day, as the time since midnight.
func (r Row) Duration(column string) (time.Duration, error) {
	return get[time.Duration](r, column, asDuration)
}

// UUID reads a uuid.
func (r Row) UUID(column string) ([16]byte, error) { return get[[16]byte](r, column, asUUID) }

// Bytes reads a bytea, or text. Null is nil.
func (r Row) Bytes(column string) ([]byte, error) { return get[[]byte](r, column, asBytes) }

// Text reads any column, as PostgreSQL prints it in UTC.
func (r Row) Text(column string) (string, error) { return get[string](r, column, asString) }

// IsNull reports whether the cell is null.
func (r Row) IsNull(column string) (bool, error) {
	at, err := r.position(column)
	return err == nil && r.values[at].form == formNull, err
}

// Any reads any column, as nil, bool, int64, float64, [Decimal], [time.Time], [time.Duration],
// [16]byte, []byte or []any, or else as PostgreSQL's text.
func (r Row) Any(column string) (any, error) {
	at, err := r.position(column)
	if err != nil {
		return nil, err
	}
	return r.values[at].natural(), nil
}

// Columns describes the row's columns.
func (r Row) Columns() []Column {
	if r.selection == nil {
		return nil
	}
	return slices.Clone(r.selection.columns)
}

// Value reads a column as any type that a struct's field may have, such as []string or *int64.
func Value[T any](row Row, column string) (T, error) {
	var result T
	at, err := row.position(column)
	if err != nil {
		return result, err
	}
	decode := newDecoder(reflect.TypeFor[T](), row.selection.types[at])
	if decode == nil {
		return result, row.selection.wrongType(at, reflect.TypeFor[T]())
	}
	if err := decode(unsafe.Pointer(&result), &row.values[at]); err != nil {
		return result, row.selection.unreadable(at, err)
	}
	return result, nil
}

// Scan fills the struct that a pointer leads to, by the rules of [TableOf].
func (r Row) Scan(into any) error {
	pointer := reflect.ValueOf(into)
	if r.selection == nil {
		return errNoRow
	} else if pointer.Kind() != reflect.Pointer || pointer.IsNil() {
		return fail(ErrInvalid, "Scan needs a pointer to a struct")
	}
	known, ok := r.selection.plans.Load(pointer.Type())
	if !ok {
		plan, err := newPlan(pointer.Type().Elem(), r.selection)
		if err != nil {
			return err
		}
		known, _ = r.selection.plans.LoadOrStore(pointer.Type(), plan)
	}
	return known.(*plan).read(pointer.UnsafePointer(), r.values, r.selection)
}

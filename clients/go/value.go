package tablecast

import (
	"encoding/binary"
	"math"
	"reflect"
	"time"
	"unsafe"
)

// A value is C's tablecast_value. Its contents lie bits bytes after it, so it is never copied alone.
type value struct {
	form, kind uint8
	array      bool
	scale      uint8
	length     uint32
	bits       int64
}

func contents[T any](v *value) []T {
	if v.length == 0 {
		return nil
	}
	return unsafe.Slice((*T)(unsafe.Add(unsafe.Pointer(v), v.bits)), v.length)
}

func (v *value) bytes() []byte     { return contents[byte](v) }
func (v *value) elements() []value { return contents[value](v) }

// text is PostgreSQL's text for a value that is not null.
func (v *value) text() (string, error) {
	if v.form == formEscaped || !v.array && v.kind >= typeText {
		return string(v.bytes()), nil
	}
	b := takeBuffer()
	defer b.release()
	if err := b.text(v); err != nil {
		return "", err
	}
	return string(b.page[0].bytes()), nil
}

// missing is the error for a value whose form is not formPresent.
func (v *value) missing() error {
	if v.form == formEscaped {
		return ErrUnrepresentable
	}
	return ErrNull
}

// A scalar is a Go type that a value can be stored in without reflection. Its bits are the types of
// the columns that it reads.
type scalar uint32

const (
	asBool     scalar = 1 << typeBool
	asInt16    scalar = 1 << typeInt2
	asInt32           = asInt16 | 1<<typeInt4
	asUint32   scalar = 1 << typeOid
	asInt64           = asInt32 | asUint32 | 1<<typeInt8
	asFloat32  scalar = 1 << typeFloat4
	asFloat64         = asFloat32 | 1<<typeFloat8
	asTime     scalar = 1<<typeDate | 1<<typeTimestamp | 1<<typeTimestampTz
	asDuration scalar = 1 << typeTime
	asDecimal  scalar = 1<<typeDecimal | 1<<typeWideDecimal
	asUUID     scalar = 1 << typeUUID
	asBytes    scalar = 1<<typeBytea | 1<<typeText | 1<<typeNumeric | 1<<typeJSON
	asString   scalar = math.MaxUint32
)

var (
	scalarsByType = map[reflect.Type]scalar{
		reflect.TypeFor[time.Time]():     asTime,
		reflect.TypeFor[time.Duration](): asDuration,
		reflect.TypeFor[Decimal]():       asDecimal,
	}
	scalarsByKind = map[reflect.Kind]scalar{
		reflect.Bool: asBool, reflect.Int16: asInt16, reflect.Int32: asInt32, reflect.Uint32: asUint32,
		reflect.Int64: asInt64, reflect.Int: asInt64, reflect.Float32: asFloat32,
		reflect.Float64: asFloat64, reflect.String: asString,
	}
)

func isBytes(t reflect.Type) bool {
	return t.Kind() == reflect.Slice && t.Elem().Kind() == reflect.Uint8
}

func isUUID(t reflect.Type) bool {
	return t.Kind() == reflect.Array && t.Len() == 16 && t.Elem().Kind() == reflect.Uint8
}

// scalarOf returns zero, which suits nothing, for any other type.
func scalarOf(t reflect.Type) scalar {
	switch {
	case scalarsByType[t] != 0:
		return scalarsByType[t]
	case isBytes(t):
		return asBytes
	case isUUID(t):
		return asUUID
	}
	return scalarsByKind[t.Kind()]
}

func (s scalar) suits(column *value) bool {
	return s>>(column.kind&31)&1 != 0 && !column.array || s == asString
}

// store writes a value of a column that suits.
func (s scalar) store(to unsafe.Pointer, v *value) (err error) {
	if v.form != formPresent {
		if s == asBytes && v.form == formNull {
			*(*[]byte)(to) = nil
			return nil
		} else if s != asString || v.form != formEscaped {
			return v.missing()
		}
	}
	switch s {
	case asInt64, asFloat64:
		*(*int64)(to) = v.bits
	case asInt32, asUint32:
		*(*int32)(to) = int32(v.bits)
	case asInt16:
		*(*int16)(to) = int16(v.bits)
	case asBool:
		*(*bool)(to) = v.bits != 0
	case asFloat32:
		*(*float32)(to) = float32(math.Float64frombits(uint64(v.bits)))
	case asTime:
		*(*time.Time)(to) = v.time()
	case asDuration:
		*(*time.Duration)(to) = time.Duration(v.bits) * time.Microsecond
	case asDecimal:
		*(*Decimal)(to) = v.decimal()
	case asUUID:
		*(*[16]byte)(to) = [16]byte(v.bytes())
	case asBytes:
		*(*[]byte)(to) = append([]byte{}, v.bytes()...)
	case asString:
		*(*string)(to), err = v.text()
	}
	return err
}

func (v *value) time() time.Time {
	if v.kind == typeDate {
		return time.Unix(v.bits*24*60*60, 0).UTC()
	}
	return time.UnixMicro(v.bits).UTC()
}

func (v *value) decimal() Decimal {
	if v.kind == typeDecimal {
		return NewDecimal(v.bits, v.scale)
	}
	bytes := v.bytes()
	return Decimal{int64(binary.BigEndian.Uint64(bytes)), binary.BigEndian.Uint64(bytes[8:]), v.scale}
}

// natural is the value as the type that [Row.Any] lists.
func (v *value) natural() any {
	switch {
	case v.form == formEscaped:
		return string(v.bytes())
	case v.form != formPresent:
		return nil
	case v.array:
		list := make([]any, v.length)
		for at := range list {
			list[at] = v.elements()[at].natural()
		}
		return list
	}
	switch v.kind {
	case typeBool:
		return v.bits != 0
	case typeInt2, typeInt4, typeOid, typeInt8:
		return v.bits
	case typeFloat4, typeFloat8:
		return math.Float64frombits(uint64(v.bits))
	case typeDate, typeTimestamp, typeTimestampTz:
		return v.time()
	case typeTime:
		return time.Duration(v.bits) * time.Microsecond
	case typeDecimal, typeWideDecimal:
		return v.decimal()
	case typeUUID:
		return [16]byte(v.bytes())
	case typeBytea:
		return append([]byte{}, v.bytes()...)
	}
	return string(v.bytes())
}

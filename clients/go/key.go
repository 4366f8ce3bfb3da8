package tablecast

import (
	"encoding/binary"
	"math"
	"reflect"
	"slices"
	"strconv"
	"time"
	"unsafe"
)

// A Key has a part for each of a key's columns. A part is one of these, a type based on one of the
// first five, or a pointer to one:
//
//   - an integer, for integers, numerics and floats
//   - a float, for numerics and floats
//   - a bool
//   - a [16]byte or []byte, for uuid and bytea
//   - a string, for any column: it is read as a value of the column's type, such as "2024-02-29"
//   - a [Decimal], for numerics and floats
//   - a [time.Time], for timestamps and, if it is midnight in UTC, dates
//   - a [time.Duration] since midnight, for time
//   - nil, for null in an index
type Key []any

// flatten lets a whole Key stand where its parts are expected.
func flatten(parts []any) Key {
	if len(parts) == 1 {
		if whole, ok := parts[0].(Key); ok {
			return whole
		}
	}
	return parts
}

// keys are the values of all parts, and then their contents.
type keys []value

func (k *keys) reset(parts int) { *k = slices.Grow((*k)[:0], parts)[:parts] }

func (k *keys) hold(first, second Key) error {
	k.reset(len(first) + len(second))
	if err := k.setAll(0, first); err != nil || len(second) == 0 {
		return err
	}
	return k.setAll(len(first), second)
}

func (k *keys) holdMany(list any) (parts, count int, err error) {
	switch list := list.(type) {
	case []int64:
		return 1, len(list), holdIntegers(k, list)
	case []int:
		return 1, len(list), holdIntegers(k, list)
	case []int32:
		return 1, len(list), holdIntegers(k, list)
	case []string:
		k.reset(len(list))
		for at, text := range list {
			setContents(k, at, typeText, text)
		}
		return 1, len(list), nil
	case []Key:
		return k.holdEach(len(list), func(at int) Key { return list[at] })
	}
	slice := reflect.ValueOf(list)
	if slice.Kind() != reflect.Slice {
		return 0, 0, fail(ErrBadKey, "the keys must be a slice, not %v", reflect.TypeOf(list))
	}
	var one [1]any
	return k.holdEach(slice.Len(), func(at int) Key {
		// A pointer into the slice needs no allocation, as a copy would.
		if element := slice.Index(at); element.Kind() == reflect.Interface || element.Kind() == reflect.Pointer {
			one[0] = element.Interface()
		} else {
			one[0] = element.Addr().Interface()
		}
		return flatten(one[:])
	})
}

func holdIntegers[I int | int32 | int64](k *keys, list []I) error {
	k.reset(len(list))
	values := *k
	for at, integer := range list {
		values[at] = value{kind: typeInt8, bits: int64(integer)}
	}
	return nil
}

func (k *keys) holdEach(count int, key func(at int) Key) (parts, _ int, err error) {
	if count > 0 {
		parts = len(key(0))
	}
	k.reset(parts * count)
	for at := 0; at < count && err == nil; at++ {
		if key := key(at); len(key) == parts {
			err = k.setAll(at*parts, key)
		} else {
			err = fail(ErrBadKey, "key %d has %d parts, and the first has %d", at+1, len(key), parts)
		}
	}
	return parts, count, err
}

func (k *keys) setAll(start int, key Key) error {
	for at, part := range key {
		if integer, ok := part.(int64); ok {
			k.setBits(start+at, typeInt8, integer)
		} else if !k.set(start+at, part) {
			return fail(ErrBadKey, "part %d of the key is a %v, which suits no column", at+1, reflect.TypeOf(part))
		}
	}
	return nil
}

// set never lets the part escape, so that passing a number allocates nothing.
func (k *keys) set(at int, part any) bool {
	switch part := part.(type) {
	case nil:
		(*k)[at] = value{form: formNull}
	case int:
		k.setBits(at, typeInt8, int64(part))
	case string:
		setContents(k, at, typeText, part)
	case time.Time:
		k.setBits(at, typeTimestampTz, part.UnixMicro())
	case time.Duration:
		k.setBits(at, typeTime, part.Microseconds())
	case Decimal:
		var bytes [16]byte
		binary.BigEndian.PutUint64(bytes[:], uint64(part.high))
		binary.BigEndian.PutUint64(bytes[8:], part.low)
		setContents(k, at, typeWideDecimal, bytes[:])
		(*k)[at].scale = part.scale
	case *time.Time:
		return setPointer(k, at, part)
	case *time.Duration:
		return setPointer(k, at, part)
	case *Decimal:
		return setPointer(k, at, part)
	default:
		return k.setByKind(at, reflect.Indirect(reflect.ValueOf(part)))
	}
	return true
}

func setPointer[T any](k *keys, at int, part *T) bool {
	if part == nil {
		return k.set(at, nil)
	}
	return k.set(at, *part)
}

func (k *keys) setByKind(at int, part reflect.Value) bool {
	switch kind := part.Kind(); {
	case kind == reflect.Invalid:
		(*k)[at] = value{form: formNull}
	case part.CanInt():
		k.setBits(at, typeInt8, part.Int())
	case part.CanUint() && part.Uint() <= math.MaxInt64:
		k.setBits(at, typeInt8, int64(part.Uint()))
	case part.CanUint():
		setContents(k, at, typeNumeric, strconv.FormatUint(part.Uint(), 10))
	case kind == reflect.Float32:
		k.setBits(at, typeFloat4, int64(math.Float64bits(part.Float())))
	case kind == reflect.Float64:
		k.setBits(at, typeFloat8, int64(math.Float64bits(part.Float())))
	case kind == reflect.Bool && part.Bool():
		k.setBits(at, typeBool, 1)
	case kind == reflect.Bool:
		k.setBits(at, typeBool, 0)
	case kind == reflect.String:
		setContents(k, at, typeText, part.String())
	case isBytes(part.Type()):
		setContents(k, at, typeBytea, part.Bytes())
	case isUUID(part.Type()):
		var bytes [16]byte
		for position := range bytes {
			bytes[position] = byte(part.Index(position).Uint())
		}
		setContents(k, at, typeUUID, bytes[:])
	default:
		return false
	}
	return true
}

func (k *keys) setBits(at int, kind uint8, bits int64) { (*k)[at] = value{kind: kind, bits: bits} }

func setContents[B string | []byte](k *keys, at int, kind uint8, contents B) {
	start, room := len(*k), len(contents)/valueSize+1
	*k = slices.Grow(*k, room)[:start+room]
	copy(unsafe.Slice((*byte)(unsafe.Pointer(&(*k)[start])), len(contents)), contents)
	(*k)[at] = value{kind: kind, length: uint32(len(contents)), bits: int64((start - at) * valueSize)}
}

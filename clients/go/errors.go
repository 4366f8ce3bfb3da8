package tablecast

import (
	"errors"
	"fmt"
)

// The kinds of error, for [errors.Is]. An error's own message says more, and never holds a row's
// values. A wait that its context ends returns that context's error, wrapped.
var (
	// ErrNotReady means that the directory has no copy yet, or one from before a reboot.
	ErrNotReady = errors.New("tablecast: no copy is ready")
	// ErrUnknownFormat means that the sidecar writes another version of the format.
	ErrUnknownFormat = errors.New("tablecast: unknown format")
	// ErrDamaged means that a file is not what the sidecar wrote.
	ErrDamaged = errors.New("tablecast: the copy is damaged")
	// ErrIO means that the operating system refused something.
	ErrIO = errors.New("tablecast: refused by the operating system")
	// ErrUnknownName means that there is no such table, column or index.
	ErrUnknownName = errors.New("tablecast: unknown name")
	// ErrWrongType means that a column cannot be read as the type asked for.
	ErrWrongType = errors.New("tablecast: wrong type")
	// ErrBadKey means that a key has the wrong number of parts, or one that does not suit its column.
	ErrBadKey = errors.New("tablecast: bad key")
	// ErrNull means that a cell is null, and the type asked for has no nil.
	ErrNull = errors.New("tablecast: null")
	// ErrUnrepresentable means that a cell holds what the type cannot express, such as an infinite date.
	ErrUnrepresentable = errors.New("tablecast: unrepresentable value")
	// ErrClosed means that the dataset, view or watch has been closed.
	ErrClosed = errors.New("tablecast: closed")
	// ErrInvalid means that an argument, such as a version, is malformed.
	ErrInvalid = errors.New("tablecast: invalid argument")

	errNotYet = errors.New("tablecast: not yet")
)

type failure struct {
	kind    error
	message string
}

func (f *failure) Error() string { return "tablecast: " + f.message }
func (f *failure) Unwrap() error { return f.kind }

func fail(kind error, format string, arguments ...any) error {
	return &failure{kind, fmt.Sprintf(format, arguments...)}
}

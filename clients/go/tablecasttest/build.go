package tablecasttest

/*
#cgo pkg-config: tablecast-static
#include <stdlib.h>
#include <tablecast.h>
*/
import "C"

import (
	"errors"
	"runtime"
	"unsafe"
)

// Build writes the tables that a fixture file describes to a directory. A copy that is there is replaced
// by a later version, which its readers and watches see.
func Build(file, directory string) error {
	cFile, cDirectory := C.CString(file), C.CString(directory)
	defer C.free(unsafe.Pointer(cFile))
	defer C.free(unsafe.Pointer(cDirectory))
	// The error's message belongs to the thread.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if C.tablecast_build_fixture(cFile, cDirectory) != C.TABLECAST_OK {
		return errors.New("tablecast: " + C.GoString(C.tablecast_error()))
	}
	return nil
}

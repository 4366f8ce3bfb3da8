// Package tablecasttest gives an application's tests a copy with no database or cluster.
package tablecasttest

import (
	"testing"

	"tablecast.dev/tablecast"
)

// Open builds a copy from a fixture file, in a directory that ends with the test, and opens it.
func Open(t testing.TB, file string) *tablecast.Dataset {
	t.Helper()
	directory := t.TempDir()
	if err := Build(file, directory); err != nil {
		t.Fatal(err)
	}
	dataset, err := tablecast.Open(directory)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { dataset.Close() })
	return dataset
}

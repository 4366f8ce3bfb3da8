// What is particular to Go. clients/conformance has the cases that all clients share.
package tablecast_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"reflect"
	"runtime"
	"runtime/pprof"
	"strings"
	"sync"
	"testing"
	"time"

	"tablecast.dev/tablecast"
	"tablecast.dev/tablecast/tablecasttest"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func found[T any](row T, ok bool, err error) T {
	if !must(ok, err) {
		panic("no row was found")
	}
	return row
}

func equal(t *testing.T, got, want any) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %.200v, want %.200v", got, want)
	}
}

func fails(t *testing.T, err, kind error, words string) {
	t.Helper()
	if !errors.Is(err, kind) || !strings.Contains(err.Error(), words) {
		t.Errorf("got %v, want %v with %q", err, kind, words)
	}
}

func catalog(t *testing.T) *tablecast.View {
	view := must(tablecasttest.Open(t, "../testdata/catalog.yaml").View())
	t.Cleanup(func() { view.Close() })
	return view
}

type note struct {
	ID   int64
	Body string
}

// write publishes a table of notes, numbered from 0.
func write(t *testing.T, directory, table string, bodies ...string) {
	text := fmt.Sprintf("tables:\n- name: %s\n  columns: id int PRIMARY KEY, body text\n  rows: |\n    id,body\n", table)
	for id, body := range bodies {
		text += fmt.Sprintf("    %d,%s\n", id, body)
	}
	file := filepath.Join(t.TempDir(), "notes.yaml")
	must(0, os.WriteFile(file, []byte(text), 0o600))
	must(0, tablecasttest.Build(file, directory))
}

func notes(t *testing.T, bodies ...string) (*tablecast.Dataset, string) {
	directory := t.TempDir()
	write(t, directory, "notes", bodies...)
	dataset := must(tablecast.Open(directory))
	t.Cleanup(func() { dataset.Close() })
	return dataset, directory
}

func TestFieldsTakeTheirColumns(t *testing.T) {
	type stamped struct{ UpdatedAt time.Time }
	type state string
	type product struct {
		stamped
		Name      string `tablecast:"title"`
		Price     tablecast.Decimal
		Rough     float64 `tablecast:"price"`
		InStock   *int
		Counted   sql.NullInt64 `tablecast:"in_stock"`
		State     state
		Tags      []string
		Sizes     []float32
		Details   *struct{ Watts int }
		Token     *[16]byte
		SoldUntil string
		Anything  any `tablecast:"id"`
		Skipped   int `tablecast:"-"`
	}
	products, three := must(tablecast.TableOf[product](catalog(t), "products")), 3
	equal(t, found(products.Get(1)), product{
		stamped{time.Date(2024, 2, 29, 12, 0, 0, 5e8, time.UTC)}, "Kettle", tablecast.NewDecimal(1999, 2), 19.99,
		&three, sql.NullInt64{Int64: 3, Valid: true}, "live", []string{"red", "né"}, []float32{1.5, 2},
		&struct{ Watts int }{900}, &[16]byte{15: 1}, "2030-01-01", int64(1), 0,
	})
	equal(t, found(products.Get(2)), product{
		stamped: stamped{time.Date(1969, 12, 31, 23, 59, 59, 5e8, time.UTC)}, Name: "?", Rough: -0.05,
		Price: tablecast.NewDecimal(-5, 2), State: "draft", Tags: []string{}, SoldUntil: "infinity", Anything: int64(2),
	})
}

type dozens int64

func (d *dozens) Scan(source any) error {
	count, _ := source.(int64)
	*d = dozens(12 * count)
	return nil
}

func TestANumberThatScansSeesEachValueAndNull(t *testing.T) {
	type product struct{ InStock dozens }
	products := must(tablecast.TableOf[product](catalog(t), "products"))
	equal(t, must(products.Scan().Collect()), []product{{36}, {0}, {0}})
}

func TestAStructThatDoesNotFitSaysWhy(t *testing.T) {
	view := catalog(t)
	_, err := tablecast.TableOf[struct{ Colour string }](view, "products")
	fails(t, err, tablecast.ErrUnknownName, "Colour matches 0 columns of public.products, which has id, title")
	_, err = tablecast.TableOf[struct{ ID int32 }](view, "products")
	fails(t, err, tablecast.ErrWrongType, "id of public.products is int8, and cannot be read as int32")
	_, err = tablecast.TableOf[int](view, "products")
	fails(t, err, tablecast.ErrWrongType, "structs")
	_, _, err = must(tablecast.TableOf[struct{ InStock int }](view, "products")).Get(2)
	fails(t, err, tablecast.ErrNull, "in_stock")
	_, err = must(tablecast.TableOf[struct{ SoldUntil *time.Time }](view, "products")).Scan().Collect()
	fails(t, err, tablecast.ErrUnrepresentable, "sold_until")
	_, _, err = must(tablecast.TableOf[struct{ Title netip.Addr }](view, "products")).Get(1)
	fails(t, err, tablecast.ErrUnrepresentable, "title")
	equal(t, strings.Contains(err.Error(), "Kettle"), false)
	_, err = tablecast.Row{}.Int64("id")
	fails(t, err, tablecast.ErrInvalid, "not found")
}

func TestKeysAndBatchesTakeManyTypes(t *testing.T) {
	type id uint16
	view, one := catalog(t), int32(1)
	products := must(view.Table("products", "title"))
	for _, keys := range []any{[]int{1, 9}, []id{1, 9}, []string{"1", "9"}, []any{&one, 9}, []tablecast.Key{{1}, {9}}} {
		results := must(products.GetMany(keys))
		equal(t, []any{must(results[0].Row.Text("title")), results[1].Found}, []any{"Kettle", false})
	}
	stock := must(tablecast.TableOf[struct{ Quantity int }](view, "stock"))
	equal(t, must(stock.GetMany([]tablecast.Key{{2, "A"}}))[0].Row.Quantity, 7)
	equal(t, len(must(stock.GetMany([]int{}))), 0)
	_, err := stock.GetMany([]tablecast.Key{{2, "A"}, {2}})
	fails(t, err, tablecast.ErrBadKey, "key 2 has 1 parts")
	_, err = products.GetMany(1)
	fails(t, err, tablecast.ErrBadKey, "slice")
	_, _, err = products.Get(struct{}{})
	fails(t, err, tablecast.ErrBadKey, "suits no column")
	_, err = view.Table("products\x00more")
	fails(t, err, tablecast.ErrUnknownName, "no table")
	equal(t, must(products.Indexes()), map[string][]string{"by_title": {"title"}})
}

func TestRowsOfAnySizeCrossPages(t *testing.T) {
	var bodies []string
	for id := range 1500 {
		bodies = append(bodies, strings.Repeat("x", 1+id%300))
	}
	bodies[0], bodies[700] = strings.Repeat("y", 100_000), strings.Repeat("z", 1_000_000)
	dataset, _ := notes(t, bodies...)
	table := must(must(dataset.View()).Table("notes"))
	var rows []tablecast.Row
	for row, err := range table.Scan().All() {
		rows = append(rows, must(row, err))
	}
	equal(t, len(rows), len(bodies))
	for id, row := range rows {
		var read note
		must(0, row.Scan(&read))
		equal(t, read, note{int64(id), bodies[id]})
	}
	for row, err := range table.Range(tablecast.Unbounded(), tablecast.Exclusive(701)).Backward() {
		equal(t, must(must(row, err).Text("body")), bodies[700])
		break
	}
	equal(t, must(must(table.GetMany([]int{700, 700, 700, 0}))[3].Row.Text("body")), bodies[0])
}

func TestClosingAViewEndsOtherGoroutinesReads(t *testing.T) {
	_, directory := notes(t, "first")
	for range 100 {
		dataset := must(tablecast.Open(directory))
		view := must(dataset.View())
		dataset.Close()
		table := must(tablecast.TableOf[note](view, "notes"))
		var reading, done sync.WaitGroup
		for range 2 {
			reading.Add(1)
			done.Add(1)
			go func() {
				defer done.Done()
				row, _, err := table.Get(0)
				for reading.Done(); err == nil; row, _, err = table.Get(0) {
					equal(t, row.Body, "first")
					runtime.Gosched()
				}
				fails(t, err, tablecast.ErrClosed, "view")
			}()
		}
		reading.Wait()
		view.Close()
		done.Wait()
	}
}

func TestTheCollectorUnmapsALeakedView(t *testing.T) {
	dataset, directory := notes(t, "first")
	view := must(dataset.View())
	dataset.Close()
	mapped := func() bool { return strings.Contains(string(must(os.ReadFile("/proc/self/maps"))), directory) }
	equal(t, mapped(), true)
	runtime.KeepAlive(view)
	for deadline := time.Now().Add(time.Minute); mapped(); runtime.GC() {
		if time.Now().After(deadline) {
			t.Fatal("the files are still mapped")
		}
	}
}

func TestManyWaitsShareAThreadAndEndWithTheirContext(t *testing.T) {
	dataset, directory := notes(t, "first")
	version, threads := must(dataset.View()).Version(), pprof.Lookup("threadcreate").Count()
	later := version[:len(version)-1] + "f"
	outcomes := make(chan error)
	for range 500 {
		go func() {
			_, err := dataset.WaitForVersion(t.Context(), later)
			outcomes <- err
		}()
	}
	brief, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	_, err := dataset.WaitForVersion(brief, later)
	fails(t, err, context.DeadlineExceeded, "did not reach "+later)
	equal(t, pprof.Lookup("threadcreate").Count() < threads+250, true)
	write(t, directory, "notes", "second")
	for range 500 {
		equal(t, <-outcomes, nil)
	}
	_, err = dataset.WaitForLSN(t.Context(), "soon")
	fails(t, err, tablecast.ErrInvalid, "not an LSN")
	go dataset.Close()
	_, err = dataset.WaitForVersion(t.Context(), "ffffffff"+later[8:])
	fails(t, err, tablecast.ErrClosed, "dataset")
}

func TestAWatchYieldsChangesUntilItIsClosed(t *testing.T) {
	dataset, directory := notes(t, "same", "old", "deleted")
	watch := must(dataset.Watch("notes", "public.notes"))
	write(t, directory, "notes", "same", "new")
	var seen []string
	for update, err := range watch.Updates(t.Context()) {
		if err != nil {
			fails(t, err, tablecast.ErrClosed, "watch")
			break
		}
		for change, err := range update.Changes() {
			_, there, _ := must(update.View.Table(must(change, err).Table)).Get(change.Key())
			seen = append(seen, fmt.Sprintln(change.Key(), must(change.Old.Text("body")), change.New != nil, there))
		}
		go watch.Close()
	}
	equal(t, seen, []string{"[1] old true true\n", "[2] deleted false false\n"})
}

func TestChangesCoverTablesThatOnlyOneViewHas(t *testing.T) {
	dataset, directory := notes(t, "first")
	before := must(dataset.View())
	write(t, directory, "drafts", "second")
	var seen []any
	for change, err := range must(dataset.View()).ChangesSince(before) {
		seen = append(seen, must(change, err).Table, change.Old != nil, change.New != nil)
	}
	equal(t, seen, []any{"public.drafts", false, true, "public.notes", true, false})
}

func TestDecimalsKeepTheirDigits(t *testing.T) {
	for _, text := range []string{"0", "-0.05", "19.990", "-" + strings.Repeat("9", 38), "0." + strings.Repeat("1", 38)} {
		equal(t, must(tablecast.ParseDecimal(text)).String(), text)
	}
	for _, text := range []string{"", ".", ".-5", "1e3", "1.2.3", strings.Repeat("9", 39)} {
		_, err := tablecast.ParseDecimal(text)
		fails(t, err, tablecast.ErrInvalid, "38 digits")
	}
	equal(t, must(tablecast.ParseDecimal("-12345678901234567890.5")).Float64(), -12345678901234567890.5)
}

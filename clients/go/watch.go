package tablecast

import (
	"context"
	"errors"
	"iter"
	"runtime"
	"slices"
	"sync"
)

// A Watch follows some tables. A slow watcher misses nothing, but sees several transactions as one
// update. It holds a view, so read it or close it.
type Watch struct {
	dataset *Dataset
	handle  watchHandle
	tables  []string
	closed  chan struct{}
	once    sync.Once
}

// An Update is a view in which some watched rows differ from the view before. Close it.
type Update struct {
	View     *View
	Previous *View
	tables   []string
}

// A Change is one row that differs between two views.
type Change struct {
	// Table is the table's name with its schema, such as public.products.
	Table string
	// Old is nil for an insert, and New for a delete.
	Old, New *Row
}

// Watch watches some tables from now on.
func (d *Dataset) Watch(tables ...string) (*Watch, error) {
	handle, err := d.handle.watch(tables)
	if err != nil {
		return nil, err
	}
	w := &Watch{dataset: d, handle: handle, closed: make(chan struct{})}
	runtime.AddCleanup(w, watchHandle.close, handle)
	if w.tables, err = w.fullNames(tables); err != nil {
		return nil, errors.Join(err, w.Close())
	}
	return w, nil
}

func (w *Watch) fullNames(tables []string) (names []string, err error) {
	view, err := w.View()
	if err != nil {
		return nil, err
	}
	defer view.Close()
	for _, table := range tables {
		selection, err := view.selection(table, nil)
		if err != nil {
			return nil, err
		}
		names = append(names, selection.table)
	}
	slices.Sort(names)
	return slices.Compact(names), nil
}

// Close ends the watch, and any wait for its next update. It never fails.
func (w *Watch) Close() error {
	w.once.Do(func() {
		w.handle.close()
		close(w.closed)
	})
	return nil
}

// View returns the view that the next update will be compared with. Fill a cache from it, and the
// updates keep that cache current with no gap. Close it.
func (w *Watch) View() (*View, error) {
	defer runtime.KeepAlive(w)
	return w.dataset.adopt(w.handle.view())
}

// Next waits for the next update. If the context ends first, nothing is lost.
func (w *Watch) Next(ctx context.Context) (*Update, error) {
	defer runtime.KeepAlive(w)
	update := &Update{tables: w.tables}
	err := w.dataset.wait(ctx, w.closed, func() error {
		view, previous, err := w.handle.poll()
		update.Previous, _ = w.dataset.adopt(previous, err)
		update.View, err = w.dataset.adopt(view, err)
		return err
	})
	if err != nil {
		return nil, err
	}
	return update, nil
}

// Updates yields each update, and closes it when the loop's body is done. It ends by yielding an error,
// such as the context's.
func (w *Watch) Updates(ctx context.Context) iter.Seq2[*Update, error] {
	return func(yield func(*Update, error) bool) {
		visit := func(update *Update) bool {
			defer update.Close()
			return yield(update, nil)
		}
		for ctx.Err() == nil {
			if update, err := w.Next(ctx); err != nil {
				yield(nil, err)
				return
			} else if !visit(update) {
				return
			}
		}
		yield(nil, ctx.Err())
	}
}

// Close closes both views. It never fails.
func (u *Update) Close() error { return errors.Join(u.View.Close(), u.Previous.Close()) }

// Changes yields the watched rows that differ between the two views.
func (u *Update) Changes() iter.Seq2[Change, error] {
	return func(yield func(Change, error) bool) { u.View.changes(u.Previous, u.tables, yield) }
}

// ChangesSince yields the rows that differ between any two views, table by table and in key order.
func (v *View) ChangesSince(old *View) iter.Seq2[Change, error] {
	return func(yield func(Change, error) bool) {
		tables, err := v.Tables()
		oldTables, oldErr := old.Tables()
		if err := errors.Join(err, oldErr); err != nil {
			yield(Change{}, err)
			return
		}
		v.changes(old, slices.Compact(slices.Sorted(slices.Values(append(tables, oldTables...)))), yield)
	}
}

func (v *View) changes(old *View, tables []string, yield func(Change, error) bool) {
	more := true
	for at := 0; at < len(tables) && more; at++ {
		err := v.changesIn(old, tables[at], func(change Change) bool {
			more = yield(change, nil)
			return more
		})
		if err != nil {
			yield(Change{}, err)
			return
		}
	}
}

func (v *View) changesIn(old *View, table string, yield func(Change) bool) error {
	before, oldErr := old.selectionIfAny(table)
	after, err := v.selectionIfAny(table)
	if err := errors.Join(oldErr, err); err != nil || before.native == nil && after.native == nil {
		return err
	}
	b := takeBuffer()
	defer b.release()
	if err := b.changes(v, after.native, old, before.native, laterPage); err != nil {
		return err
	}
	return b.eachPage(v, func() (bool, error) {
		page := slices.Clone(b.page)
		take := func(side *selection) (row *Row) {
			if side.native != nil && page[0].form != formAbsent {
				row = &Row{side, page}
			}
			page = page[len(side.columns):]
			return row
		}
		for range b.rows {
			if !yield(Change{table, take(before), take(after)}) {
				return false, nil
			}
		}
		return true, nil
	})
}

// selectionIfAny is empty if the view lacks the table.
func (v *View) selectionIfAny(table string) (*selection, error) {
	found, err := v.selection(table, nil)
	if errors.Is(err, ErrUnknownName) {
		return &selection{}, nil
	}
	return found, err
}

// Key returns the row's key, in the types of [Row.Any] but with an array as text. [Table.Get] takes it.
func (c Change) Key() Key {
	row := c.New
	if row == nil {
		row = c.Old
	}
	key := make(Key, len(row.selection.key))
	for part, at := range row.selection.key {
		if v := &row.values[at]; v.array {
			// Only a value that the library did not write has no text.
			key[part], _ = v.text()
		} else {
			key[part] = v.natural()
		}
	}
	return key
}

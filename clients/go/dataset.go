// Package tablecast reads a live, memory-mapped copy of PostgreSQL tables.
//
//	catalog, err := tablecast.Open("catalog") // once
//	view, err := catalog.View()               // for each request
//	defer view.Close()
//	products, err := tablecast.TableOf[Product](view, "products")
//	product, found, err := products.Get(42)
//
// Any goroutine may use anything here. Rows are copies, which stay good after their view is closed.
package tablecast

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"sync"
	"sync/atomic"
	"time"
)

// A Dataset is a live copy of some tables. Open it once, and share it.
type Dataset struct {
	handle datasetHandle
	schema atomic.Pointer[schema]
	closed chan struct{}
	once   sync.Once

	mutex sync.Mutex
	// signal is closed when the copy next changes. It is nil while nothing waits.
	signal chan struct{}
}

// Open opens a dataset by its name, under TABLECAST_DIR or else /var/run/tablecast. A name with a
// slash in it is a path.
func Open(name string) (*Dataset, error) {
	handle, err := openDataset(name)
	if err != nil {
		return nil, err
	}
	dataset := &Dataset{handle: handle, closed: make(chan struct{})}
	runtime.AddCleanup(dataset, datasetHandle.close, handle)
	return dataset, nil
}

// Close ends the dataset's waits and those of its watches. Its views stay open. It never fails.
func (d *Dataset) Close() error {
	d.once.Do(func() {
		d.handle.close()
		close(d.closed)
	})
	return nil
}

// View returns the newest version of every table. Take one for each request, and close it.
func (d *Dataset) View() (*View, error) {
	return d.adopt(d.handle.view())
}

// Age is the time since the database was last known to be in the copy's state. It grows during an
// outage, and not when the database is merely idle.
func (d *Dataset) Age() (time.Duration, error) {
	defer runtime.KeepAlive(d)
	return d.handle.age()
}

// WaitForVersion waits for a view of this version or a later one. Pass [View.Version] from pod to
// pod, and a client never goes back in time.
func (d *Dataset) WaitForVersion(ctx context.Context, version string) (*View, error) {
	return d.waitForView(ctx, version, d.handle.viewFrom)
}

// WaitForLSN waits for a view that has every commit up to an LSN, such as 0/16B3748. To read your own
// write, commit it, and then get the LSN with SELECT pg_logical_emit_message(true, 'tablecast', 'x').
func (d *Dataset) WaitForLSN(ctx context.Context, lsn string) (*View, error) {
	return d.waitForView(ctx, lsn, d.handle.viewThrough)
}

func (d *Dataset) waitForView(ctx context.Context, goal string, try func(string) (viewHandle, error)) (*View, error) {
	var view *View
	err := d.wait(ctx, nil, func() (err error) {
		view, err = d.adopt(try(goal))
		return err
	})
	if err != nil && err == ctx.Err() {
		age, _ := d.Age()
		return nil, fmt.Errorf("tablecast: the copy, whose age is %v, did not reach %s: %w", age, goal, err)
	}
	return view, err
}

// wait tries again after each change of the copy, and when stop is closed, until the outcome is not
// errNotYet.
func (d *Dataset) wait(ctx context.Context, stop <-chan struct{}, try func() error) error {
	if err := try(); !errors.Is(err, errNotYet) {
		return err
	}
	for {
		signal, err := d.nextSignal()
		if err != nil {
			return err
		}
		if err := try(); !errors.Is(err, errNotYet) {
			return err
		}
		select {
		case <-signal:
		case <-stop:
		case <-d.closed:
			return fail(ErrClosed, "the dataset is closed")
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// nextSignal has one thread sleep in C, however many goroutines wait.
func (d *Dataset) nextSignal() (<-chan struct{}, error) {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	if d.signal == nil {
		seen, err := d.handle.waitForSignal(0, 0)
		if err != nil {
			return nil, err
		}
		d.signal = make(chan struct{})
		go func() {
			// Whatever ended this sleep, the waiters will try again and find out.
			_, _ = d.handle.waitForSignal(seen, time.Second)
			d.mutex.Lock()
			defer d.mutex.Unlock()
			close(d.signal)
			d.signal = nil
		}()
	}
	return d.signal, nil
}

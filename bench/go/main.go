// Go's contenders in the suite "clients". bench/src/clients/remote.rs describes what it is asked.
package main

import (
	"bufio"
	"encoding/binary"
	"fmt"
	"os"
	"runtime"
	"slices"
	"time"

	"tablecast.dev/tablecast"
)

const request = 200

// zero makes each get wait for the one before, because the compiler does not know its value.
var zero int64

type priced struct {
	Price     int64
	UpdatedAt time.Time
}

func (p *priced) sum() int64 { return p.Price + int64(p.UpdatedAt.Nanosecond()/1000) }

type product struct {
	priced
	ID                 int64
	SKU, Title, Region string
}

type bench struct {
	dataset  *tablecast.Dataset
	products map[int64]*product
	results  []tablecast.Result[priced]
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func main() {
	b := bench{dataset: must(tablecast.Open(os.Args[1]))}
	file := must(os.ReadFile(os.Args[2]))
	keys := make([]int64, len(file)/8)
	must(binary.Decode(file, binary.LittleEndian, keys))
	works := map[string]func([]int64) int64{
		"get": b.inRequests(get), "get_new": b.inRequests(getRow), "batch": b.inRequests(b.batch),
		"map": b.inMap, "allocated": b.allocated,
	}
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		var work string
		var first, count int
		must(fmt.Sscan(lines.Text(), &work, &first, &count))
		fmt.Println(works[work](keys[first : first+count]))
	}
}

func (b *bench) inRequests(serve func(*tablecast.View, []int64) int64) func([]int64) int64 {
	return func(keys []int64) (total int64) {
		for keys := range slices.Chunk(keys, request) {
			view := must(b.dataset.View())
			total += serve(view, keys)
			view.Close()
		}
		return total
	}
}

func get(view *tablecast.View, keys []int64) (total int64) {
	products := must(tablecast.TableOf[priced](view, "products"))
	for _, key := range keys {
		if row, found, err := products.Get(key + total&zero); must(found, err) {
			total += row.sum()
		}
	}
	return total
}

func getRow(view *tablecast.View, keys []int64) (total int64) {
	products := must(view.Table("products", "price", "updated_at"))
	for _, key := range keys {
		if row, found, err := products.Get(key); must(found, err) {
			total += must(row.Int64("price")) + int64(must(row.Time("updated_at")).Nanosecond()/1000)
		}
	}
	return total
}

func (b *bench) batch(view *tablecast.View, keys []int64) (total int64) {
	products := must(tablecast.TableOf[priced](view, "products"))
	b.results = must(products.AppendMany(b.results[:0], keys))
	for at := range b.results {
		if result := &b.results[at]; result.Found {
			total += result.Row.sum()
		}
	}
	return total
}

func (b *bench) allocated(keys []int64) int64 {
	view := must(b.dataset.View())
	defer view.Close()
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	get(view, keys)
	runtime.ReadMemStats(&after)
	return int64(after.TotalAlloc - before.TotalAlloc)
}

func (b *bench) inMap(keys []int64) (total int64) {
	if b.products == nil {
		b.load()
	}
	for _, key := range keys {
		if row, found := b.products[key]; found {
			total += row.sum()
		}
	}
	return total
}

func (b *bench) load() {
	view := must(b.dataset.View())
	defer view.Close()
	products := must(tablecast.TableOf[product](view, "products"))
	b.products = make(map[int64]*product, must(products.Count()))
	for row, err := range products.Scan().All() {
		b.products[must(row, err).ID] = &row
	}
	// So that no collection of the map is under way while anything is timed.
	runtime.GC()
}

// Under the race detector, sync.Pool throws buffers away at random.
//go:build !race

package tablecast_test

import (
	"testing"
	"time"

	"tablecast.dev/tablecast"
)

func TestGettingNumbersAllocatesNothing(t *testing.T) {
	type numbers struct {
		InStock   int64
		Price     tablecast.Decimal
		UpdatedAt time.Time
	}
	view, id := catalog(t), int64(1000)
	products := must(tablecast.TableOf[numbers](view, "products"))
	stock := must(tablecast.TableOf[struct{ Quantity int }](view, "stock"))
	equal(t, testing.AllocsPerRun(1000, func() {
		id++
		_, absent, _ := products.Get(id)
		if absent || found(products.Get(1)).InStock != 3 || found(stock.Get(2, "A")).Quantity != 7 {
			t.Fatal("wrong rows")
		}
	}), 0.0)
}

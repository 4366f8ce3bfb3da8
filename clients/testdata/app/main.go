// A user's program, which the tests build outside the checkout.
package main

import (
	"fmt"
	"os"

	"tablecast.dev/tablecast"
	"tablecast.dev/tablecast/tablecasttest"
)

type product struct {
	Title string
	Price tablecast.Decimal
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func main() {
	check(tablecasttest.Build(os.Args[1], os.Args[2]))
	catalog, err := tablecast.Open(os.Args[2])
	check(err)
	view, err := catalog.View()
	check(err)
	defer view.Close()
	products, err := tablecast.TableOf[product](view, "products")
	check(err)
	kettle, _, err := products.Get(1)
	check(err)
	fmt.Println(kettle.Title, kettle.Price)
}

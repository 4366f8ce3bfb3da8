package main

import (
	"errors"

	"tablecast.dev/tablecast"
)

// copySource reads the pod's copy in place, through one view.
type copySource struct {
	*tablecast.View
	stock      tablecast.Table[Stock]
	warehouses tablecast.Table[Warehouse]
	zones      tablecast.Table[Zone]
}

func openCopy(logistics *tablecast.Dataset) (Source, error) {
	view, err := logistics.View()
	if err != nil {
		return nil, err
	}
	stock, noStock := tablecast.TableOf[Stock](view, "stock")
	warehouses, noWarehouses := tablecast.TableOf[Warehouse](view, "warehouses")
	zones, noZones := tablecast.TableOf[Zone](view, "zones")
	if err := errors.Join(noStock, noWarehouses, noZones); err != nil {
		return nil, errors.Join(err, view.Close())
	}
	return &copySource{view, stock, warehouses, zones}, nil
}

func (c *copySource) Stock(item int64) ([]Stock, error) { return c.stock.Prefix(item).Collect() }

func (c *copySource) Zones(warehouse int32) ([]Zone, error) {
	return c.zones.Prefix(warehouse).Collect()
}

func (c *copySource) Warehouses(ids []int32) ([]Warehouse, error) {
	results, err := c.warehouses.GetMany(ids)
	warehouses := make([]Warehouse, 0, len(results))
	for _, result := range results {
		if result.Found {
			warehouses = append(warehouses, result.Row)
		}
	}
	return warehouses, err
}

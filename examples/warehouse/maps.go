package main

import (
	"errors"

	"tablecast.dev/tablecast"
)

// mapSource is for comparison only: the tables in Go's own maps, loaded once and never updated.
type mapSource struct {
	stock      map[int64][]Stock
	warehouses map[int32]Warehouse
	zones      map[int32][]Zone
}

func loadMaps(logistics *tablecast.Dataset) (Source, error) {
	view, err := logistics.View()
	if err != nil {
		return nil, err
	}
	defer view.Close()
	m := &mapSource{map[int64][]Stock{}, map[int32]Warehouse{}, map[int32][]Zone{}}
	type stockRow struct {
		ItemID int64
		Stock
	}
	type zoneRow struct {
		WarehouseID int32
		Zone
	}
	return m, errors.Join(
		each(view, "stock", func(s stockRow) { m.stock[s.ItemID] = append(m.stock[s.ItemID], s.Stock) }),
		each(view, "warehouses", func(w Warehouse) { m.warehouses[w.ID] = w }),
		each(view, "zones", func(z zoneRow) { m.zones[z.WarehouseID] = append(m.zones[z.WarehouseID], z.Zone) }),
	)
}

func each[R any](view *tablecast.View, name string, visit func(R)) error {
	table, err := tablecast.TableOf[R](view, name)
	if err != nil {
		return err
	}
	for row, err := range table.Scan().All() {
		if err != nil {
			return err
		}
		visit(row)
	}
	return nil
}

func (m *mapSource) Stock(item int64) ([]Stock, error)     { return m.stock[item], nil }
func (m *mapSource) Zones(warehouse int32) ([]Zone, error) { return m.zones[warehouse], nil }
func (m *mapSource) Close() error                          { return nil }

func (m *mapSource) Warehouses(ids []int32) ([]Warehouse, error) {
	warehouses := make([]Warehouse, 0, len(ids))
	for _, id := range ids {
		if warehouse, found := m.warehouses[id]; found {
			warehouses = append(warehouses, warehouse)
		}
	}
	return warehouses, nil
}

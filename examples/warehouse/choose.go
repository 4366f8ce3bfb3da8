package main

import (
	"cmp"
	"slices"
)

type Stock struct {
	WarehouseID int32
	Quantity    int32
}

type Warehouse struct {
	ID            int32
	Name          string
	HandlingCents int32
	Open          bool
}

// A Zone is a polygon that a warehouse delivers to.
type Zone struct {
	DeliveryCents int32
	Lats, Lons    []float64
}

// A Source is one state of the three tables.
type Source interface {
	// Stock returns an item's stock in the order of the warehouses' ids.
	Stock(item int64) ([]Stock, error)
	Warehouses(ids []int32) ([]Warehouse, error)
	Zones(warehouse int32) ([]Zone, error)
	Close() error
}

type Line struct {
	Item     int64
	Quantity int32
}

type Choice struct {
	Warehouse string `json:"warehouse"`
	Cents     int32  `json:"cents"`
}

// choose finds the warehouse that has the whole basket and delivers it to a point at the least cost.
// It returns nil if there is none.
func choose(source Source, basket []Line, lat, lon float64) (*Choice, error) {
	ids, err := havingAll(source, basket)
	if err != nil {
		return nil, err
	}
	warehouses, err := source.Warehouses(ids)
	if err != nil {
		return nil, err
	}
	slices.SortFunc(warehouses, func(a, b Warehouse) int {
		return cmp.Or(cmp.Compare(a.HandlingCents, b.HandlingCents), cmp.Compare(a.ID, b.ID))
	})
	var best *Choice
	for _, warehouse := range warehouses {
		if !warehouse.Open || best != nil && warehouse.HandlingCents >= best.Cents {
			continue
		}
		zones, err := source.Zones(warehouse.ID)
		if err != nil {
			return nil, err
		}
		for _, zone := range zones {
			cents := warehouse.HandlingCents + zone.DeliveryCents
			if (best == nil || cents < best.Cents) && zone.contains(lat, lon) {
				best = &Choice{warehouse.Name, cents}
			}
		}
	}
	return best, nil
}

// havingAll intersects the items' lists of warehouses, which are all in one order.
func havingAll(source Source, basket []Line) (ids []int32, err error) {
	for at, line := range basket {
		stock, err := source.Stock(line.Item)
		if err != nil {
			return nil, err
		}
		earlier := ids
		ids = make([]int32, 0, len(stock))
		for _, s := range stock {
			for len(earlier) > 0 && earlier[0] < s.WarehouseID {
				earlier = earlier[1:]
			}
			if s.Quantity >= line.Quantity && (at == 0 || len(earlier) > 0 && earlier[0] == s.WarehouseID) {
				ids = append(ids, s.WarehouseID)
			}
		}
	}
	return ids, nil
}

// contains counts the edges that a ray to the east crosses.
func (z Zone) contains(lat, lon float64) (inside bool) {
	corners := min(len(z.Lats), len(z.Lons))
	for to, from := 0, corners-1; to < corners; to, from = to+1, to {
		if (z.Lats[from] > lat) != (z.Lats[to] > lat) {
			along := (lat - z.Lats[from]) / (z.Lats[to] - z.Lats[from])
			inside = inside != (lon < z.Lons[from]+along*(z.Lons[to]-z.Lons[from]))
		}
	}
	return inside
}

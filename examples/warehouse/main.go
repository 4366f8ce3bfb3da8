// Warehouse chooses the cheapest warehouse for a basket, at /best?lat=52.5&lon=13.4&item=7&item=7&item=9.
package main

import (
	"cmp"
	"encoding/json"
	"flag"
	"log"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strconv"
	"time"

	"tablecast.dev/tablecast"
)

const mostItems = 1000

func main() {
	onMaps := flag.Bool("maps", false, "serve from Go maps, for comparison")
	flag.Parse()
	logistics, err := tablecast.Open("logistics")
	if err != nil {
		log.Fatal(err)
	}
	open := func() (Source, error) { return openCopy(logistics) }
	if *onMaps {
		maps, err := loadMaps(logistics)
		if err != nil {
			log.Fatal(err)
		}
		open = func() (Source, error) { return maps, nil }
	}
	http.Handle("GET /best", best(open))
	server := http.Server{Addr: cmp.Or(os.Getenv("LISTEN"), "127.0.0.1:8080"), ReadTimeout: time.Minute}
	log.Fatal(server.ListenAndServe())
}

func best(open func() (Source, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		query := r.URL.Query()
		lat, badLat := strconv.ParseFloat(query.Get("lat"), 64)
		lon, badLon := strconv.ParseFloat(query.Get("lon"), 64)
		basket := basketOf(query)
		if badLat != nil || badLon != nil || basket == nil {
			http.Error(w, "give lat, lon and from 1 to 1000 numbers as item", http.StatusBadRequest)
			return
		}
		var choice *Choice
		source, err := open()
		if err == nil {
			defer source.Close()
			choice, err = choose(source, basket, lat, lon)
		}
		switch {
		case err != nil:
			http.Error(w, err.Error(), http.StatusInternalServerError)
		case choice == nil:
			http.Error(w, "no warehouse can deliver this basket", http.StatusNotFound)
		default:
			w.Header().Set("Content-Type", "application/json")
			_ = json.NewEncoder(w).Encode(choice)
		}
	}
}

// basketOf counts how often each item is named. It returns nil for a bad basket.
func basketOf(query url.Values) (basket []Line) {
	for count, text := range query["item"] {
		item, err := strconv.ParseInt(text, 10, 64)
		if err != nil || count == mostItems {
			return nil
		}
		if at := slices.IndexFunc(basket, func(line Line) bool { return line.Item == item }); at >= 0 {
			basket[at].Quantity++
		} else {
			basket = append(basket, Line{item, 1})
		}
	}
	return basket
}

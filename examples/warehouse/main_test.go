package main

import (
	"net/http/httptest"
	"strings"
	"testing"

	"tablecast.dev/tablecast/tablecasttest"
)

func TestTheCheapestWarehouseThatCanDeliverIsChosen(t *testing.T) {
	logistics := tablecasttest.Open(t, "testdata/logistics.yaml")
	handler := best(func() (Source, error) { return openCopy(logistics) })
	for query, expected := range map[string]string{
		"lat=0.5&lon=0.5&item=7":        `{"warehouse":"City","cents":400}`,
		"lat=1.5&lon=1.5&item=7":        `{"warehouse":"Region","cents":1000}`,
		"lat=0.5&lon=0.5&item=7&item=7": `{"warehouse":"Region","cents":1000}`,
		"lat=0.5&lon=0.5&item=7&item=8": `{"warehouse":"Region","cents":1000}`,
		"lat=0.5&lon=0.5&item=9&item=7": "no warehouse can deliver this basket",
		"lat=10&lon=0.5&item=7":         "no warehouse can deliver this basket",
		"lat=0.5&lon=0.5&item=x":        "give lat, lon and from 1 to 1000 numbers as item",
	} {
		response := httptest.NewRecorder()
		handler(response, httptest.NewRequest("GET", "/best?"+query, nil))
		if answer := strings.TrimSpace(response.Body.String()); answer != expected {
			t.Errorf("%s: got %s, expected %s", query, answer, expected)
		}
	}
}

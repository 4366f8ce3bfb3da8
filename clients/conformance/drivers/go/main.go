// The Go client's driver.
package main

import (
	"bufio"
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"math"
	"os"
	"runtime"
	"strconv"
	"strings"
	"time"

	"tablecast.dev/tablecast"
)

var kinds = map[string]error{
	"NotReady": tablecast.ErrNotReady, "UnknownName": tablecast.ErrUnknownName, "BadKey": tablecast.ErrBadKey,
	"WrongType": tablecast.ErrWrongType, "Unrepresentable": tablecast.ErrUnrepresentable,
	"Closed": tablecast.ErrClosed, "Timeout": context.DeadlineExceeded,
}

type driver struct {
	dataset *tablecast.Dataset
	views   map[string]*tablecast.View
	watch   *tablecast.Watch
	held    tablecast.Row
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func main() {
	d := driver{views: make(map[string]*tablecast.View)}
	lines := bufio.NewScanner(os.Stdin)
	for lines.Buffer(nil, 1<<26); lines.Scan(); {
		fmt.Println(d.answer(strings.Split(lines.Text(), "\t")))
	}
}

func (d *driver) answer(words []string) (answer string) {
	defer func() {
		if failure := recover(); failure != nil {
			err, _ := failure.(error)
			for name, kind := range kinds {
				if errors.Is(err, kind) {
					answer = "error " + name
					return
				}
			}
			panic(failure)
		}
	}()
	switch words[0] {
	case "open":
		d.dataset = must(tablecast.Open(words[1]))
	case "view":
		d.keep(words[1], must(d.dataset.View()))
	case "close":
		d.views[words[1]].Close()
	case "leak":
		for range number(words[1]) {
			must(d.dataset.View())
		}
		runtime.GC()
	case "version":
		return d.views[words[1]].Version()
	case "age":
		return fmt.Sprint(must(d.dataset.Age()).Milliseconds())
	case "wait_version", "wait_lsn":
		ctx, cancel := within(words[3])
		defer cancel()
		wait := d.dataset.WaitForVersion
		if words[0] == "wait_lsn" {
			wait = d.dataset.WaitForLSN
		}
		d.keep(words[1], must(wait(ctx, words[2])))
	case "watch":
		watch := must(d.dataset.Watch(words[1:]...))
		if d.watch != nil {
			d.watch.Close()
		}
		d.watch = watch
		view := must(watch.View())
		defer view.Close()
		return view.Version()
	case "next":
		return d.next(words[1], words[2])
	case "held":
		return printRow(&d.held, words[2])
	default:
		return d.read(words[0], must(d.views[words[1]].Table(words[2])), words[3:])
	}
	return "ok"
}

func (d *driver) keep(slot string, view *tablecast.View) {
	if earlier := d.views[slot]; earlier != nil {
		earlier.Close()
	}
	d.views[slot] = view
}

func within(milliseconds string) (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.Background(), time.Duration(number(milliseconds))*time.Millisecond)
}

func (d *driver) next(timeout, columns string) string {
	ctx, cancel := within(timeout)
	defer cancel()
	update, err := d.watch.Next(ctx)
	if errors.Is(err, context.DeadlineExceeded) {
		return "none"
	}
	defer must(update, err).Close()
	answer := []string{update.View.Version()}
	for change, err := range update.Changes() {
		answer = append(answer, must(change, err).Table+":"+printRow(change.Old, columns)+">"+printRow(change.New, columns))
	}
	return strings.Join(answer, ";")
}

func (d *driver) read(verb string, table tablecast.Table[tablecast.Row], words []string) string {
	var rows []string
	add := func(row tablecast.Row, found bool, err error) {
		if must(found, err) {
			rows = append(rows, printRow(&row, words[0]))
		} else {
			rows = append(rows, "none")
		}
	}
	switch verb {
	case "count":
		return fmt.Sprint(must(table.Count()))
	case "hold":
		row, _, err := table.Get(key(words[0]))
		d.held = must(row, err)
		return "ok"
	case "get":
		add(table.Get(key(words[1])...))
	case "get_many":
		for _, result := range must(table.GetMany(each(words[1:], key))) {
			add(result.Row, result.Found, nil)
		}
	default:
		found := find(table, words[1], words[3:])
		order := found.All()
		if words[2] == "desc" {
			order = found.Backward()
		}
		for row, err := range order {
			add(row, true, err)
		}
	}
	return strings.Join(rows, ";")
}

func find(table tablecast.Table[tablecast.Row], name string, how []string) tablecast.Rows[tablecast.Row] {
	all, prefix, startsWith, between := table.Scan, table.Prefix, table.StartsWith, table.Range
	if index := table.Index(name); name != "-" {
		all, prefix, startsWith, between = index.Scan, index.Get, index.StartsWith, index.Range
	}
	switch how[0] {
	case "prefix":
		return prefix(key(how[1])...)
	case "starts_with":
		return startsWith(key(how[1])...)
	case "range":
		return between(bound(how[1]), bound(how[2]))
	}
	return all()
}

func bound(text string) tablecast.Bound {
	switch text[0] {
	case '=':
		return tablecast.Inclusive(key(text[1:])...)
	case '!':
		return tablecast.Exclusive(key(text[1:])...)
	}
	return tablecast.Unbounded()
}

func each[T, U any](list []T, convert func(T) U) (converted []U) {
	for _, item := range list {
		converted = append(converted, convert(item))
	}
	return converted
}

func number(text string) int64 { return must(strconv.ParseInt(text, 10, 64)) }

func key(text string) tablecast.Key {
	return each(strings.Split(text, "|"), func(part string) any {
		switch kind, text, _ := strings.Cut(part, ":"); kind {
		case "null":
			return nil
		case "str":
			return text
		case "bool":
			return text == "true"
		case "int":
			return number(text)
		case "float":
			return must(strconv.ParseFloat(text, 64))
		case "decimal":
			return must(tablecast.ParseDecimal(text))
		case "date":
			return time.Unix(number(text)*86400, 0)
		case "time":
			return time.Duration(number(text)) * time.Microsecond
		case "timestamp":
			return time.UnixMicro(number(text))
		case "uuid":
			return [16]byte(must(hex.DecodeString(text[1:])))
		default:
			return must(hex.DecodeString(text[1:]))
		}
	})
}

func printRow(row *tablecast.Row, columns string) string {
	if row == nil {
		return "none"
	}
	return strings.Join(each(strings.Split(columns, ","), func(column string) string {
		name, kind, _ := strings.Cut(column, ":")
		if must(row.IsNull(name)) {
			return "null"
		}
		return fmt.Sprint(cell(*row, name, kind))
	}), ",")
}

func cell(row tablecast.Row, name, kind string) any {
	switch kind {
	case "bool":
		return must(row.Bool(name))
	case "int":
		return must(row.Int64(name))
	case "float":
		return bits(must(row.Float64(name)))
	case "decimal":
		return must(row.Decimal(name))
	case "date":
		return must(row.Time(name)).Unix() / 86400
	case "time":
		return must(row.Duration(name)).Microseconds()
	case "timestamp":
		return must(row.Time(name)).UnixMicro()
	case "uuid":
		return inHex(must(row.UUID(name)))
	case "bytes":
		return inHex(must(row.Bytes(name)))
	case "int[]":
		return must(tablecast.Value[[]int64](row, name))
	case "float[]":
		return each(must(tablecast.Value[[]float64](row, name)), bits)
	case "str[]":
		return each(must(tablecast.Value[[]string](row, name)), inHex)
	case "decimal[]":
		return must(tablecast.Value[[]tablecast.Decimal](row, name))
	case "uuid[]":
		return each(must(tablecast.Value[[][16]byte](row, name)), inHex)
	}
	return inHex(must(row.Text(name)))
}

func inHex[T any](bytes T) string { return fmt.Sprintf("x%x", any(bytes)) }

func bits(float float64) string {
	if math.IsNaN(float) {
		return "NaN"
	}
	return fmt.Sprintf("%016x", math.Float64bits(float))
}

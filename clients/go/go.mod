module tablecast.dev/tablecast

go 1.24

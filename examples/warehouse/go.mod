module tablecast.dev/examples/warehouse

go 1.24

require tablecast.dev/tablecast v0.0.0

replace tablecast.dev/tablecast => ../../clients/go

tables:
  - name: warehouses
    columns: id int PRIMARY KEY, name text, handling_cents int, open boolean
    rows: |
      id | name   | handling_cents | open
      1  | City   | 300            | true
      2  | Region | 100            | true
      3  | Closed | 0              | false
  - name: zones
    columns: warehouse_id int, id int, delivery_cents int, lats float8[], lons float8[]
    keyColumns: [warehouse_id, id]
    rows: |
      warehouse_id | id | delivery_cents | lats         | lons
      1            | 1  | 100            | {0, 2, 0}    | {0, 0, 2}
      2            | 1  | 900            | {0, 9, 9, 0} | {0, 0, 9, 9}
      3            | 1  | 0              | {0, 9, 9, 0} | {0, 0, 9, 9}
  - name: stock
    columns: item_id bigint, warehouse_id int, quantity int
    keyColumns: [item_id, warehouse_id]
    rows: |
      item_id | warehouse_id | quantity
      7       | 1            | 1
      7       | 2            | 5
      7       | 3            | 5
      8       | 2            | 1

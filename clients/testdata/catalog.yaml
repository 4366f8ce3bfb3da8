# For the tests of what is particular to C, Go or Java. clients/conformance has the cases that they share.
tables:
  - name: products
    columns: >-
      id bigint PRIMARY KEY, title text, price numeric(10, 2), in_stock int, updated_at timestamptz,
      state other, tags text[], sizes float4[], details jsonb, token uuid, sold_until date
    indexes: [{name: by_title, columns: [title]}]
    rows: |
      id | title   | price | in_stock | updated_at               | state | tags     | sizes   | details        | token                                | sold_until
      1  | Kettle  | 19.99 | 3        | 2024-02-29 12:00:00.5+00 | live  | {red,né} | {1.5,2} | {"watts": 900} | 00000000-0000-0000-0000-000000000001 | 2030-01-01
      2  | ?       | -0.05 |          | 1969-12-31 23:59:59.5+00 | draft | {}       |         |                |                                      | infinity
      3  | Toaster | 5.00  | 0        | 2000-01-01 00:00:00+00   | gone  |          |         |                |                                      |
  - name: stock
    columns: bin text, item_id bigint, quantity int
    keyColumns: [item_id, bin]
    rows: |
      item_id | bin | quantity
      1       | A   | 2
      1       | B   | 1
      2       | A   | 7

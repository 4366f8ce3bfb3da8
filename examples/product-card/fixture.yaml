tables:
  - name: products
    columns: id bigint PRIMARY KEY, title text, brand_id int, category_path int[]
    rows: |
      id | title  | brand_id | category_path
      1  | Kettle | 7        | {2, 1}
  - name: brands
    columns: id int PRIMARY KEY, name text
    rows: |
      id | name
      7  | Hob
  - name: categories
    columns: id int PRIMARY KEY, name text
    rows: |
      id | name
      1  | Kitchen
      2  | Home
  - name: attributes
    columns: id int PRIMARY KEY, name text
    rows: |
      id | name
      3  | Volume
  - name: product_attributes
    columns: product_id bigint, attribute_id int, value text
    keyColumns: [product_id, attribute_id]
    rows: |
      product_id | attribute_id | value
      1          | 3            | 1.7 l
  - name: images
    columns: product_id bigint, position int, url text
    keyColumns: [product_id, position]
  - name: variants
    columns: product_id bigint, id bigint, label text
    keyColumns: [product_id, id]
    rows: |
      product_id | id | label
      1          | 10 | red
      1          | 11 | blue
  - name: offers
    columns: variant_id bigint, seller_id int, cents bigint, quantity int
    keyColumns: [variant_id, seller_id]
    rows: |
      variant_id | seller_id | cents | quantity
      10         | 1         | 1900  | 0
      10         | 2         | 2100  | 2
      10         | 3         | 2500  | 3
  - name: reviews
    columns: product_id bigint, id bigint, stars smallint, body text
    keyColumns: [product_id, id]
    rows: |
      product_id | id | stars | body
      1          | 1  | 3     | Fine
      1          | 2  | 5     | Quick
      1          | 3  | 4     | Loud
      1          | 4  | 2     | Leaks

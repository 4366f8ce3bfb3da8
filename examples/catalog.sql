-- The tables of the example dataset, with 10,000 made-up products.

CREATE TABLE categories (
    id   integer PRIMARY KEY,
    name text NOT NULL
);

CREATE TABLE products (
    id          bigint PRIMARY KEY,
    sku         text NOT NULL UNIQUE,
    title       text NOT NULL,
    price       numeric(10, 2) NOT NULL,
    category_id integer NOT NULL REFERENCES categories
);

INSERT INTO categories VALUES (1, 'Kitchen'), (2, 'Garden'), (3, 'Office');

INSERT INTO products
SELECT n,
       'SKU-' || n,
       (ARRAY['Red', 'Blue', 'Green', 'Steel', 'Oak'])[n % 5 + 1]
           || ' ' || (ARRAY['kettle', 'bench', 'lamp'])[n % 3 + 1],
       n % 90 + 9.99,
       n % 3 + 1
FROM generate_series(1, 10000) AS n;

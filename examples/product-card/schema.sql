-- A made-up storefront of 100 products.

CREATE TABLE brands (id int PRIMARY KEY, name text NOT NULL);
CREATE TABLE categories (id int PRIMARY KEY, name text NOT NULL);
CREATE TABLE attributes (id int PRIMARY KEY, name text NOT NULL);
CREATE TABLE products (id bigint PRIMARY KEY, title text NOT NULL, brand_id int NOT NULL, category_path int[] NOT NULL);
CREATE TABLE product_attributes (product_id bigint, attribute_id int, value text NOT NULL, PRIMARY KEY (product_id, attribute_id));
CREATE TABLE images (product_id bigint, position int, url text NOT NULL, PRIMARY KEY (product_id, position));
CREATE TABLE variants (product_id bigint, id bigint, label text NOT NULL, PRIMARY KEY (product_id, id));
CREATE TABLE offers (variant_id bigint, seller_id int, cents bigint NOT NULL, quantity int NOT NULL, PRIMARY KEY (variant_id, seller_id));
CREATE TABLE reviews (product_id bigint, id bigint, stars smallint NOT NULL, body text NOT NULL, PRIMARY KEY (product_id, id));

INSERT INTO brands SELECT n, 'Brand ' || n FROM generate_series(0, 999) n;
INSERT INTO categories SELECT n, 'Category ' || n FROM generate_series(0, 1109) n;
INSERT INTO attributes SELECT n, 'Attribute ' || n FROM generate_series(0, 599) n;
INSERT INTO products
SELECT n, 'Product ' || n, n * 7 % 1000, ARRAY[n % 10, 10 + n % 100, 110 + n % 1000] FROM generate_series(1, 100) n;
INSERT INTO product_attributes SELECT id, n * 40 + id % 40, 'value ' || id * n % 997 FROM products, generate_series(0, 14) n;
INSERT INTO images SELECT id, n, '/images/' || md5(id || '-' || n) || '.webp' FROM products, generate_series(1, 8) n;
INSERT INTO variants SELECT id, id * 12 + n, 'Size ' || 36 + n FROM products, generate_series(0, 11) n;
INSERT INTO offers SELECT id, n * 100 + id % 100, 1000 + id * n % 9973, (id + n) % 5 FROM variants, generate_series(1, 6) n;
INSERT INTO reviews SELECT id, n, 1 + (id + n) % 5, 'Review ' || md5(id || '+' || n) FROM products, generate_series(1, 3) n;

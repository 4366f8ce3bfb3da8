-- 500 made-up warehouses on a grid. Each has half of 200 items, and three zones around it.

CREATE TABLE warehouses (id int PRIMARY KEY, name text NOT NULL, handling_cents int NOT NULL, open boolean NOT NULL);
CREATE TABLE zones (
    warehouse_id int, id int, delivery_cents int NOT NULL, lats float8[] NOT NULL, lons float8[] NOT NULL,
    PRIMARY KEY (warehouse_id, id)
);
CREATE TABLE stock (item_id bigint, warehouse_id int, quantity int NOT NULL, PRIMARY KEY (item_id, warehouse_id));

INSERT INTO warehouses SELECT n, 'Warehouse ' || n, 100 + n * 37 % 500, n % 50 > 0 FROM generate_series(0, 499) n;
INSERT INTO zones
SELECT id, ring, 200 * ring,
       array_agg(45 + id / 25 * 0.5 + ring * ring * sind(angle) ORDER BY angle),
       array_agg(5 + id % 25 * 0.5 + ring * ring * cosd(angle) ORDER BY angle)
FROM warehouses, generate_series(1, 3) ring, generate_series(0, 345, 15) angle
GROUP BY id, ring;
INSERT INTO stock
SELECT item, id, 1 + (item + id) % 9 FROM generate_series(1, 200) item, warehouses WHERE md5(item || '-' || id) < '8';

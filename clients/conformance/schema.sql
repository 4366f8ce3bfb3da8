CREATE TYPE mood AS ENUM ('calm', 'cross');
CREATE TABLE kinds (
    id int PRIMARY KEY, flag bool, small int2, medium int4, big int8, object oid, single float4, double float8,
    price numeric(10, 2), wide numeric(38, 10), free numeric, day date, clock time, naive timestamp,
    zoned timestamptz, token uuid, body text, padded char(5), blob bytea, document jsonb, span interval, mood mood,
    mediums int4[], bigs int8[], doubles float8[], bodies text[], prices numeric(10, 2)[], tokens uuid[]
);
INSERT INTO kinds VALUES
    (1, true, 7, 70000, 7000000000, 16384, 1.5, 0.1, 19.90, 12345678901234567890.0123456789, 1.50, '2024-02-29',
     '13:14:15.123456', '2024-02-29 13:14:15.123456', '2024-02-29 13:14:15.5+02',
     'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11', 'plain', 'ab', '\x00ff10', '{"a": [1, null]}', '1 mon 2 days 03:00',
     'calm', '{1,-2,3}', '{7000000000}', '{0.5,-1e300}', '{a,b}', '{1.50,-0.01}',
     '{a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11,00000000-0000-0000-0000-000000000001}'),
    (2, false, -32768, -2147483648, -9223372036854775808, 0, '-Infinity', '-0', -99999999.99,
     -9999999999999999999999999999.9999999999, -1e60, '0001-01-01', '00:00', '0001-01-01', '1969-12-31 23:59:59.999999+00',
     '00000000-0000-0000-0000-000000000000', '', '', '', 'null', '-1 second', 'cross', '{}', '{}', '{}', '{}', '{}', '{}'),
    (3, true, 32767, 2147483647, 9223372036854775807, 4294967295, 'NaN', 'NaN', 0, 0.0000000001, 'NaN', '9999-12-31',
     '23:59:59.999999', '9999-12-31 23:59:59.999999', '9999-12-31 23:59:59.999999+00',
     'ffffffff-ffff-ffff-ffff-ffffffffffff', E'tab\t line\n "quote" \\ ''é'' Привет 🦀', 'é🦀', '\x5c00', '"é\n"',
     '0', 'calm', '{-2147483648,2147483647}', '{-9223372036854775808,9223372036854775807}', '{NaN,Infinity,-0}',
     ARRAY['', 'NULL', 'a,b', '{"\}', ' 🦀'], '{0.00,99999999.99}', '{ffffffff-ffff-ffff-ffff-ffffffffffff}');
INSERT INTO kinds (id) VALUES (4);
INSERT INTO kinds (id, single, double, day, naive, body, blob, bigs, bodies)
SELECT 5, 0.1, 5e-324, '1582-10-10', '1900-01-01 00:00:00.000001', string_agg(md5(n::text), 'é'),
       decode(string_agg(md5(n::text), ''), 'hex'), array_agg(n), array_agg(n::text)
FROM generate_series(1, 3000) n;
-- Values that the copy keeps as text.
INSERT INTO kinds (id, price, wide, day, naive, zoned, mediums, bigs, bodies) VALUES
    (6, 'NaN', 'NaN', 'infinity', '-infinity', 'infinity', '{1,NULL}', '{{1,2},{3,4}}', '[0:1]={a,b}');
-- Values that only some languages' types can hold.
INSERT INTO kinds (id, day, clock, naive, zoned) VALUES
    (7, '0044-03-15 BC', '24:00', '12000-01-01 01:02:03', '0044-03-15 12:00+00 BC');

CREATE TABLE stock (item int8, depot int4, n int4, bin text COLLATE "C", PRIMARY KEY (item, depot));
INSERT INTO stock
SELECT item, depot, (item * 7 + depot) % 5, CASE WHEN depot % 7 > 0 THEN chr(65 + depot % 3) || '-' || item END
FROM generate_series(-2, 30) item, generate_series(1, 40) depot;

CREATE SCHEMA shop;
CREATE TABLE shop."Order Lines" (id int2 PRIMARY KEY, "Цена за шт." int);
INSERT INTO shop."Order Lines" VALUES (1, 10);

CREATE TABLE by_text (id text COLLATE "C" PRIMARY KEY, n serial);
INSERT INTO by_text VALUES (''), ('A-1'), ('A-10'), ('A-2'), ('a-1'), ('B'), ('é'), ('🦀'), ('ﬁ'), (repeat('long ', 200));
CREATE TABLE by_uuid (id uuid PRIMARY KEY, n serial);
INSERT INTO by_uuid SELECT md5(n::text)::uuid FROM generate_series(1, 20) n;
CREATE TABLE by_decimal (id numeric(10, 2) PRIMARY KEY, n serial);
INSERT INTO by_decimal VALUES (-1.25), (0), (1.5), (2), (1000);
CREATE TABLE by_numeric (id numeric PRIMARY KEY, n serial);
INSERT INTO by_numeric VALUES (-1.25), (0.00000001), (1.500), (2), (1000);
CREATE TABLE by_many (
    flag bool, day date, clock time, zoned timestamptz, blob bytea, double float8, n serial,
    PRIMARY KEY (flag, day, clock, zoned, blob, double)
);
INSERT INTO by_many VALUES
    (true, '2024-02-29', '01:00', '2024-02-29 00:00:00.000001+00', '\x00ff', 1.5),
    (true, '1969-12-31', '01:00', '1969-12-31 23:59:59.999999+00', '', 0),
    (false, '2024-02-29', '01:00', '2024-02-29 00:00:00.000001+00', '\x00ff', 1.5);

CREATE TABLE accounts (id int PRIMARY KEY, n int);
INSERT INTO accounts SELECT id, 100 FROM generate_series(1, 5) id;
CREATE TABLE ledger (id int PRIMARY KEY, n int);
CREATE TABLE churn (id int PRIMARY KEY, doomed int, retyped int, n int, body text);
INSERT INTO churn SELECT id, -id, id, id * 10, md5(id::text) FROM generate_series(1, 500) id;

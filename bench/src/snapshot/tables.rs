//! The SQL that makes each table. Values are seeded, and random within a plausible range.

pub const SETS: u32 = 3000;
pub const PRODUCTS: &str = "CREATE TABLE products (
    id bigint PRIMARY KEY, sku text NOT NULL, title text NOT NULL, price numeric(10, 2) NOT NULL,
    category_id int NOT NULL, stock int NOT NULL, is_active boolean NOT NULL, updated_at timestamptz NOT NULL
)";

/// One of `words`, the first ones more often than the last.
fn pick(words: &str) -> String {
    let (list, count) = (words.replace(' ', ","), words.split(' ').count());
    format!("('{{{list}}}'::text[])[1 + floor(random() * random() * {count})]")
}

pub fn products(rows: u32) -> String {
    let colour = pick("Black White Grey Blue Red Green Brown Beige Yellow Pink Orange Purple");
    let material = pick("steel cotton oak glass plastic leather ceramic wool bamboo copper");
    let thing = pick("kettle chair lamp shirt mug shelf towel pan rug bag clock vase desk bowl");
    format!(
        "{PRODUCTS}; SELECT setseed(0.1);
         INSERT INTO products
         SELECT g, 'SKU-' || random(10000000, 99999999),
                concat_ws(' ', {colour}, {material}, {thing}, random(5, 200), 'cm'),
                floor(random() * random() * 500) + 0.99, random(1, 400), floor(random() * random() * 1000),
                random() < 0.9, timestamptz '2025-01-01' + random() * interval '365 days'
         FROM generate_series(1, {rows}) g"
    )
}

pub fn customers(rows: u32) -> String {
    let syllable = pick("an be car da el fi go han is jo ka li mar no ol pe ri son ta vi");
    let domain = pick("example.com example.org example.net mail.example shop.example");
    let country = pick("US DE GB FR IN BR ES IT NL PL SE JP");
    format!(
        "CREATE TABLE customers (
             id bigint PRIMARY KEY, name text NOT NULL, email text NOT NULL, phone text, country text NOT NULL,
             postcode text NOT NULL, born date, is_subscribed boolean NOT NULL, created_at timestamptz NOT NULL
         ); SELECT setseed(0.2);
         INSERT INTO customers
         SELECT g, initcap(given || ' ' || family), given || '.' || family || random(1, 99) || '@' || {domain},
                CASE WHEN random() < 0.6 THEN '+' || random(10000000000, 49999999999) END, {country},
                random(10000, 99999), CASE WHEN random() < 0.7 THEN date '1950-01-01' + random(0, 20000) END,
                random() < 0.3, timestamptz '2020-01-01' + (g + random()) * interval '1 minute'
         FROM (SELECT g, {syllable} || {syllable} AS given, {syllable} || {syllable} || {syllable} AS family
               FROM generate_series(1, {rows}) g) names"
    )
}

pub fn orders(rows: u32) -> String {
    let status = pick("delivered shipped paid cancelled returned");
    let currency = pick("USD EUR GBP");
    format!(
        "CREATE TABLE orders (
             id bigint PRIMARY KEY, customer_id bigint NOT NULL, product_id bigint NOT NULL, quantity int NOT NULL,
             total numeric(12, 2) NOT NULL, currency text NOT NULL, status text NOT NULL,
             placed_at timestamptz NOT NULL, due date NOT NULL
         ); SELECT setseed(0.3);
         INSERT INTO orders
         SELECT g, random(1, {rows}), ceil(random() * random() * {rows}), 1 + floor(random() * random() * 6),
                random() * random() * 900, {currency}, {status},
                timestamptz '2025-01-01' + (g + random()) * interval '10 seconds',
                date '2025-01-01' + g / 8640 + random(1, 7)
         FROM generate_series(1, {rows}) g"
    )
}

/// Each row has one of the sets, of 100 to 300 ids below a million, in an order of its own.
pub fn coverage(rows: u32) -> String {
    format!(
        "CREATE TABLE coverage (id bigint PRIMARY KEY, polygon_ids int[] NOT NULL); SELECT setseed(0.4);
         CREATE TEMPORARY TABLE sets AS
         SELECT number, array_agg(DISTINCT id) AS ids
         FROM (SELECT number, random(1, 1000000) AS id
               FROM generate_series(1, {SETS}) number, generate_series(1, 100 + number % 201)) members
         GROUP BY number;
         INSERT INTO coverage
         SELECT g, array_shuffle(ids)
         FROM (SELECT g, random(1, {SETS}) AS number FROM generate_series(1, {rows}) g) picks
         JOIN sets USING (number)"
    )
}

/// Four rows fill a page of 8 KiB. Their bodies do not compress, and their keys come in no order.
pub fn documents(gigabytes: u32) -> String {
    let rows = (u64::from(gigabytes) * 1_000_000_000).div_ceil(2048);
    format!(
        "CREATE TABLE documents (id bigint PRIMARY KEY, owner_id int NOT NULL, body bytea NOT NULL);
         SELECT setseed(0.5);
         DO $$ DECLARE
             noise bytea := (SELECT string_agg(sha512(int4send(g)), '') FROM generate_series(1, 2000000) g);
         BEGIN
             INSERT INTO documents
             SELECT g * 2654435761 % 4294967296, random(1, 1000000), substr(noise, random(1, 127000000), 1950)
             FROM generate_series(1::bigint, {rows}) g;
         END $$"
    )
}

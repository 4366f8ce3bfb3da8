//! `examples/product-card`, beside the same card from Valkey.

#[path = "../../../examples/product-card/src/card.rs"]
mod card;

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use fastrand::Rng;
use redis::Connection;
use tablecast::model::row;
use tablecast::{Cell, Dataset, Table};

use super::generated::Tables;
use crate::measure::{Clock, race};
use crate::report::{self, peer};
use crate::valkey;
use card::{Card, Cards, Variant};

/// The rows that belong to one product alone.
const ROWS_OF_A_PRODUCT: u64 = 111;
const CARDS: usize = 10_000;

pub fn run(folder: &Path, rows: u64, rounds: usize) -> Result<()> {
    let products = rows / ROWS_OF_A_PRODUCT;
    let dataset = storefront(folder, products)?;
    let view = dataset.view()?;
    let cards = Cards::new(&view)?;
    let (_server, mut valkey) = valkey::filled(view.tables().flat_map(entries))?;
    for id in [0, products as i64 - 1] {
        let ours = cards.build(&view, id)?;
        ensure!(
            from_valkey(&mut valkey, id, |card| Some(card) == ours.as_ref())?,
            "the cards differ"
        );
    }

    let ids = |round| {
        let mut rng = Rng::with_seed(round as u64);
        (0..CARDS).map(move |_| rng.i64(0..products as i64))
    };
    let mut ours = |round| {
        let one = |id| Ok(checksum(&cards.build(&dataset.view()?, id)?.context("no card")?));
        ids(round).map(one).sum()
    };
    let mut theirs = |round| ids(round).map(|id| from_valkey(&mut valkey, id, checksum)).sum();
    let [ours, theirs] = race(Clock::Wall, rounds, CARDS * 1000, [&mut ours, &mut theirs])?;
    report::row("product-card: one card", "µs", ours, &[peer("Valkey", theirs).target(10.0)]);
    Ok(())
}

fn checksum(card: &Card<'_>) -> i64 {
    let offers = card.variants.iter().map(|it| it.cents.unwrap_or(0) + it.in_stock);
    let texts = card.attributes.iter().map(|it| it.1).chain(card.images.iter().copied());
    offers.sum::<i64>() + texts.map(|text| text.len() as i64).sum::<i64>()
}

/// The tables of the example's `schema.sql`.
fn storefront(folder: &Path, products: u64) -> Result<Dataset> {
    let mut tables = Tables::new(folder);
    for (name, count) in [("brands", 1000), ("categories", 1110), ("attributes", 600)] {
        tables.add(name, "id int, name text", 1, (0..count).map(|n| format!("{n}|{name} {n}")))?;
    }
    let each = |owners: u64, count: u64| (0..owners * count).map(move |n| (n / count, n % count));
    let noise = |id: u64, n: u64| Rng::with_seed(id << 8 | n).u128(..);
    let rows = (0..products).map(|id| {
        let path = format!("{{{},{},{}}}", id % 10, 10 + id % 100, 110 + id % 1000);
        format!("{id}|Product {id}|{}|{path}", id * 7 % 1000)
    });
    tables.add("products", "id bigint, title text, brand_id int, category_path int[]", 1, rows)?;
    let rows = each(products, 15)
        .map(|(id, n)| format!("{id}|{}|value {}", n * 40 + id % 40, id * n % 997));
    tables.add("product_attributes", "product_id bigint, attribute_id int, value text", 2, rows)?;
    let rows = each(products, 8).map(|(id, n)| format!("{id}|{n}|/images/{:x}.webp", noise(id, n)));
    tables.add("images", "product_id bigint, position int, url text", 2, rows)?;
    let rows = each(products, 12).map(|(id, n)| format!("{id}|{}|Size {}", id * 12 + n, 36 + n));
    tables.add("variants", "product_id bigint, id bigint, label text", 2, rows)?;
    let rows = each(products * 12, 6).map(|(id, n)| {
        format!("{id}|{}|{}|{}", n * 100 + id % 100, 1000 + id * n % 9973, (id + n) % 5)
    });
    tables.add(
        "offers",
        "variant_id bigint, seller_id int, cents bigint, quantity int",
        2,
        rows,
    )?;
    let rows = each(products, 3)
        .map(|(id, n)| format!("{id}|{n}|{}|Review {:x}", 1 + (id + n) % 5, noise(id, n)));
    tables.add("reviews", "product_id bigint, id bigint, stars smallint, body text", 2, rows)?;
    tables.build("storefront", "offers")
}

/// One value for each lookup: all the rows that share their first column, packed without it.
fn entries(table: Table<'_>) -> impl Iterator<Item = Result<(String, Vec<u8>)>> {
    let mut rows = table.scan().flatten().peekable();
    std::iter::from_fn(move || {
        let first = *rows.peek()?;
        let mut entry = || {
            let (owner, mut value) = (first.cell(0)?, Vec::new());
            while let Some(row) = rows.next_if(|row| row.cell(0).is_ok_and(|cell| cell == owner)) {
                row.cells().skip(1).flatten().for_each(|cell| row::push(&mut value, cell));
            }
            Ok((format!("{}:{}", table.name().name, int(owner)?), value))
        };
        Some(entry())
    })
}

/// Two round trips, which is the least, because the first one's answers name the second's keys.
/// `MGET` is quicker than a pipeline of `GET`s.
fn from_valkey<R>(
    valkey: &mut Connection,
    id: i64,
    read: impl FnOnce(&Card<'_>) -> R,
) -> Result<R> {
    let mut fetch = redis::cmd("MGET");
    for table in ["products", "product_attributes", "images", "variants", "reviews"] {
        fetch.arg(format!("{table}:{id}"));
    }
    let first: Vec<Vec<u8>> = fetch.query(valkey)?;
    let [product, attributes, images, variants, reviews] = &first[..] else { bail!("no answer") };
    let Some([title, brand, Cell::Bytes(path)]) = unpack(product).next() else {
        bail!("no product")
    };

    let mut fetch = redis::cmd("MGET");
    fetch.arg(format!("brands:{}", int(brand)?));
    for category in path.as_chunks().0 {
        fetch.arg(format!("categories:{}", i32::from_le_bytes(*category)));
    }
    for [attribute, _] in unpack(attributes) {
        fetch.arg(format!("attributes:{}", int(attribute)?));
    }
    for [variant, _] in unpack(variants) {
        fetch.arg(format!("offers:{}", int(variant)?));
    }
    let second: Vec<Vec<u8>> = fetch.query(valkey)?;
    let mut second = second.iter();
    let mut name =
        || text(row::cells(second.next().context("no answer")?).next().context("no name")??);

    let mut card = Card {
        title: text(title)?,
        brand: Some(name()?),
        breadcrumbs: path.chunks(4).map(|_| name()).collect::<Result<_>>()?,
        attributes: Vec::with_capacity(16),
        images: Vec::with_capacity(16),
        variants: Vec::with_capacity(16),
        reviews: Vec::new(),
    };
    for [_, value] in unpack(attributes) {
        card.attributes.push((name()?, text(value)?));
    }
    for [_, url] in unpack(images) {
        card.images.push(text(url)?);
    }
    for ([_, label], offers) in unpack(variants).zip(second) {
        let (mut lowest, mut in_stock) = (i64::MAX, 0);
        for [_, cents, quantity] in unpack(offers) {
            if let quantity @ 1.. = int(quantity)? {
                (lowest, in_stock) = (lowest.min(int(cents)?), in_stock + quantity);
            }
        }
        let cents = (in_stock > 0).then_some(lowest);
        card.variants.push(Variant { label: text(label)?, cents, in_stock });
    }
    for [_, stars, body] in unpack(reviews) {
        card.reviews.insert(0, (int(stars)? as i16, text(body)?));
    }
    Ok(read(&card))
}

fn unpack<const N: usize>(value: &[u8]) -> impl Iterator<Item = [Cell<'_>; N]> {
    let mut cells = row::cells(value).flatten();
    std::iter::from_fn(move || {
        let mut row = [Cell::Null; N];
        for cell in &mut row {
            *cell = cells.next()?;
        }
        Some(row)
    })
}

fn int(cell: Cell<'_>) -> Result<i64> {
    if let Cell::Int(value) = cell { Ok(value) } else { bail!("not a number") }
}

fn text(cell: Cell<'_>) -> Result<&str> {
    if let Cell::Bytes(bytes) = cell { Ok(str::from_utf8(bytes)?) } else { bail!("not a text") }
}

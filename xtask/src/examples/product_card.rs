//! The card is the one that PostgreSQL builds from the same tables.

use std::process::Command;

use anyhow::{Result, ensure};
use tablecast_testbed::{http_get, wait_until};

use super::live::{DEADLINE, Live};
use crate::built;

const CARD: &str = "SELECT jsonb_build_object(
    'title', title,
    'brand', (SELECT name FROM brands WHERE id = brand_id),
    'breadcrumbs', ARRAY(
        SELECT name FROM unnest(category_path) WITH ORDINALITY path (id, n) JOIN categories USING (id) ORDER BY n),
    'attributes', ARRAY(
        SELECT jsonb_build_array(name, value) FROM product_attributes JOIN attributes a ON a.id = attribute_id
        WHERE product_id = p.id ORDER BY a.id),
    'images', ARRAY(SELECT url FROM images WHERE product_id = p.id ORDER BY position),
    'variants', ARRAY(
        SELECT jsonb_build_object('label', label, 'cents', min(cents), 'in_stock', coalesce(sum(quantity), 0))
        FROM variants v LEFT JOIN offers ON variant_id = v.id AND quantity > 0
        WHERE product_id = p.id GROUP BY v.id, label ORDER BY v.id),
    'reviews', ARRAY(
        SELECT jsonb_build_array(stars, body) FROM reviews r WHERE product_id = p.id ORDER BY r.id DESC LIMIT 3)
) FROM products p WHERE id = 42";

pub fn check() -> Result<()> {
    let live = Live::start("product-card/schema.sql", "product-card/dataset.yaml")?;
    let pod = live.pod("storefront", &mut Command::new(built("debug")?.join("product-card")))?;
    let agrees = || {
        let answer = http_get(pod.address, "/cards/42").unwrap();
        let card = answer.strip_prefix("200 ").expect("a card").replace('\'', "''");
        live.postgres.psql(&format!("SELECT '{card}' = ({CARD})")) == "t"
    };
    ensure!(agrees(), "the card differs from PostgreSQL's");
    live.postgres.try_psql(
        "UPDATE offers SET quantity = 0 WHERE variant_id = 42 * 12;
         INSERT INTO reviews VALUES (42, 4, 5, 'Still good')",
    )?;
    wait_until("the card to follow", DEADLINE, agrees);
    ensure!(http_get(pod.address, "/cards/0")? == "404 no such product");
    eprintln!("product-card: the card is PostgreSQL's, before and after a change");
    Ok(())
}

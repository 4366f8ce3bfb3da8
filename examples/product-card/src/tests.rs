//! A unit test on a fixture, with no database.

use serde_json::json;

use crate::card::Cards;

#[test]
fn a_card_has_the_cheapest_offer_in_stock_and_the_latest_reviews() -> anyhow::Result<()> {
    let copy = tempfile::tempdir()?;
    tablecast_fixture::build("fixture.yaml", &copy)?;
    let view = tablecast::open(&copy)?.view()?;
    let cards = Cards::new(&view)?;

    let expected = json!({
        "title": "Kettle",
        "brand": "Hob",
        "breadcrumbs": ["Home", "Kitchen"],
        "attributes": [["Volume", "1.7 l"]],
        "images": [],
        "variants": [
            {"label": "red", "cents": 2100, "in_stock": 5},
            {"label": "blue", "cents": null, "in_stock": 0},
        ],
        "reviews": [[2, "Leaks"], [4, "Loud"], [5, "Quick"]],
    });
    assert_eq!(json!(cards.build(&view, 1)?), expected);
    assert_eq!(cards.build(&view, 2)?, None);
    Ok(())
}

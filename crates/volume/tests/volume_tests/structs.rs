//! Rows into serde types.

use serde::Deserialize;
use tablecast::model::{ColumnType, Kind};
use tablecast::{Date, Decimal};

use crate::fixture::{Fixture, INT, NULL, TEXT, table};

fn product() -> Fixture {
    let price = Kind::Decimal { precision: 9, scale: 2 }.into();
    let cells = [
        ("id", INT, "7"),
        ("title", TEXT, "secret lamp"),
        ("price", price, "1.50"),
        ("cost", price, "1.25"),
        ("day", Kind::Date.into(), "1970-01-03"),
        ("note", TEXT, NULL),
        ("tags", ColumnType::array_of(Kind::Text), "{a,b}"),
        ("state", Kind::Other.into(), "sold_out"),
        ("size", Kind::Json.into(), r#"{"width": 3}"#),
        ("image", Kind::Bytea.into(), "\\x0102"),
    ];
    Fixture::new(
        table("t", &cells.map(|cell| (cell.0, cell.1)), &[0], &[]),
        &[&cells.map(|cell| cell.2)],
    )
}

#[derive(Debug, Deserialize, PartialEq)]
#[serde(rename_all = "snake_case")]
enum State {
    SoldOut,
}

#[derive(Debug, Deserialize, PartialEq)]
struct Size {
    width: u8,
}

#[test]
fn a_row_fills_a_struct_by_column_names_and_lends_its_text() {
    #[derive(Debug, Deserialize, PartialEq)]
    struct Product<'a> {
        title: &'a str,
        price: Decimal,
        cost: f64,
        day: Date,
        note: Option<String>,
        tags: Vec<&'a str>,
        state: State,
        size: Size,
        image: Vec<u8>,
    }
    let view = product().view();
    let expected = Product {
        title: "secret lamp",
        price: Decimal { unscaled: 150, scale: 2 },
        cost: 1.25,
        day: Date { days: 2 },
        note: None,
        tags: vec!["a", "b"],
        state: State::SoldOut,
        size: Size { width: 3 },
        image: vec![1, 2],
    };
    assert_eq!(
        view.table("t").unwrap().get(7).unwrap().unwrap().deserialize::<Product>().unwrap(),
        expected
    );
    let view = Fixture::simple(1, 1).view();
    assert_eq!(
        view.table("t").unwrap().get(0).unwrap().unwrap().deserialize::<(u8, &str)>().unwrap(),
        (0, "row number 0")
    );
}

/// Refuses any text, with a message that quotes it.
#[derive(Debug, Deserialize)]
#[serde(try_from = "String")]
struct Quoting;

impl TryFrom<String> for Quoting {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        Err(text)
    }
}

#[test]
fn a_field_that_does_not_fit_is_named_and_its_value_is_not() {
    let view = product().view();
    let row = view.table("t").unwrap().get(7).unwrap().unwrap();
    macro_rules! expect_error {
        ($field:ident: $ty:ty, $start:literal, $end:literal) => {{
            #[derive(Deserialize)]
            struct Wrong {
                $field: $ty,
            }
            let error =
                row.deserialize::<Wrong>().map(|wrong| wrong.$field).unwrap_err().to_string();
            assert!(
                error.starts_with($start) && error.ends_with($end) && !error.contains("secret"),
                "{error}"
            );
        }};
    }
    expect_error!(title: i64, "cannot read column title of public.t", "expected i64");
    expect_error!(title: Date, "cannot read column title", "expected a finite date");
    expect_error!(title: State, "cannot read column title", "expected one of sold_out");
    expect_error!(title: Quoting, "cannot read column title", "a String takes any");
    expect_error!(note: String, "cannot read column note", "use an Option");
    expect_error!(weight: i64, "cannot read public.t", "missing field `weight`");
}

//! A product's card: 36 lookups and 130 rows of nine tables, all from one view.

use serde::Serialize;
use tablecast::{Column, Result, Table, View};

const REVIEWS_SHOWN: usize = 3;

/// Its texts point into the view, so nothing is copied before the response is written.
#[derive(Debug, PartialEq, Serialize)]
pub struct Card<'a> {
    pub title: &'a str,
    pub brand: Option<&'a str>,
    pub breadcrumbs: Vec<&'a str>,
    pub attributes: Vec<(&'a str, &'a str)>,
    pub images: Vec<&'a str>,
    pub variants: Vec<Variant<'a>>,
    pub reviews: Vec<(i16, &'a str)>,
}

#[derive(Debug, PartialEq, Serialize)]
pub struct Variant<'a> {
    pub label: &'a str,
    /// The lowest price among the sellers that have it.
    pub cents: Option<i64>,
    pub in_stock: i64,
}

/// Column handles, resolved once. They stay good for every later view.
pub struct Cards {
    title: Column<&'static str>,
    brand_id: Column<i32>,
    category_path: Column<&'static [i32]>,
    brand: Column<&'static str>,
    category: Column<&'static str>,
    attribute_id: Column<i32>,
    attribute_value: Column<&'static str>,
    attribute_name: Column<&'static str>,
    image: Column<&'static str>,
    variant_id: Column<i64>,
    label: Column<&'static str>,
    cents: Column<i64>,
    quantity: Column<i64>,
    stars: Column<i16>,
    review: Column<&'static str>,
}

impl Cards {
    pub fn new(view: &View) -> Result<Self> {
        Ok(Self {
            title: view.table("products")?.column("title")?,
            brand_id: view.table("products")?.column("brand_id")?,
            category_path: view.table("products")?.column("category_path")?,
            brand: view.table("brands")?.column("name")?,
            category: view.table("categories")?.column("name")?,
            attribute_id: view.table("product_attributes")?.column("attribute_id")?,
            attribute_value: view.table("product_attributes")?.column("value")?,
            attribute_name: view.table("attributes")?.column("name")?,
            image: view.table("images")?.column("url")?,
            variant_id: view.table("variants")?.column("id")?,
            label: view.table("variants")?.column("label")?,
            cents: view.table("offers")?.column("cents")?,
            quantity: view.table("offers")?.column("quantity")?,
            stars: view.table("reviews")?.column("stars")?,
            review: view.table("reviews")?.column("body")?,
        })
    }

    pub fn build<'a>(&self, view: &'a View, id: i64) -> Result<Option<Card<'a>>> {
        let Some(product) = view.table("products")?.get(id)? else { return Ok(None) };
        let brand = view.table("brands")?.get(product.get(&self.brand_id)?)?;
        let mut card = Card {
            title: product.get(&self.title)?,
            brand: brand.map(|brand| brand.get(&self.brand)).transpose()?,
            breadcrumbs: Vec::new(),
            attributes: Vec::with_capacity(16),
            images: Vec::with_capacity(16),
            variants: Vec::with_capacity(16),
            reviews: Vec::new(),
        };
        let path = product.get(&self.category_path)?;
        for category in view.table("categories")?.get_many(path)?.into_iter().flatten() {
            card.breadcrumbs.push(category.get(&self.category)?);
        }
        let attributes = view.table("attributes")?;
        for row in view.table("product_attributes")?.prefix(id)? {
            let row = row?;
            if let Some(attribute) = attributes.get(row.get(&self.attribute_id)?)? {
                let name = attribute.get(&self.attribute_name)?;
                card.attributes.push((name, row.get(&self.attribute_value)?));
            }
        }
        for image in view.table("images")?.prefix(id)? {
            card.images.push(image?.get(&self.image)?);
        }
        let offers = view.table("offers")?;
        for variant in view.table("variants")?.prefix(id)? {
            let variant = variant?;
            let (cents, in_stock) = self.best_offer(offers, variant.get(&self.variant_id)?)?;
            card.variants.push(Variant { label: variant.get(&self.label)?, cents, in_stock });
        }
        for review in view.table("reviews")?.prefix(id)?.rev().take(REVIEWS_SHOWN) {
            let review = review?;
            card.reviews.push((review.get(&self.stars)?, review.get(&self.review)?));
        }
        Ok(Some(card))
    }

    fn best_offer(&self, offers: Table<'_>, variant: i64) -> Result<(Option<i64>, i64)> {
        let (mut lowest, mut in_stock) = (i64::MAX, 0);
        for offer in offers.prefix(variant)? {
            let offer = offer?;
            let quantity = offer.get(&self.quantity)?;
            if quantity > 0 {
                lowest = lowest.min(offer.get(&self.cents)?);
                in_stock += quantity;
            }
        }
        Ok(((in_stock > 0).then_some(lowest), in_stock))
    }
}

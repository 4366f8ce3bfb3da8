//! Serves Prometheus metrics. Most are read from a role's state when asked, and cost nothing between.

use std::{fmt, sync::Arc};

use axum::{Router, http::header, routing::get};
use prometheus_client::{
    collector::Collector,
    encoding::{DescriptorEncoder, EncodeMetric, text},
    metrics::{MetricType, counter::ConstCounter, gauge::ConstGauge},
    registry::Registry,
};

const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// Answers `GET /metrics`.
pub fn router(registry: Registry) -> Router {
    let registry = Arc::new(registry);
    let scrape = async move || {
        let mut body = String::new();
        text::encode(&mut body, &registry).expect("a string takes any text");
        ([(header::CONTENT_TYPE, CONTENT_TYPE)], body)
    };
    Router::new().route("/metrics", get(scrape))
}

/// A registry whose names begin with `tablecast_` and carry the dataset's name, and which calls `read`
/// at each scrape.
pub fn of_dataset(
    dataset: &str,
    read: impl Fn(&mut Scrape<'_>) -> fmt::Result + Send + Sync + 'static,
) -> Registry {
    let labels = [("dataset".into(), dataset.to_owned().into())];
    let mut registry = Registry::with_prefix_and_labels("tablecast", labels.into_iter());
    registry.register_collector(Box::new(Reading(read)));
    registry
}

/// The answer to one scrape.
pub struct Scrape<'a>(DescriptorEncoder<'a>);

impl Scrape<'_> {
    /// A figure that goes up and down, and is left out while it is unknown.
    pub fn gauge(&mut self, name: &str, help: &str, value: Option<u64>) -> fmt::Result {
        let Some(value) = value else { return Ok(()) };
        let encoder = self.0.encode_descriptor(name, help, None, MetricType::Gauge)?;
        ConstGauge::new(value).encode(encoder)
    }

    /// A figure for each value of a label.
    pub fn gauges<'v>(
        &mut self,
        name: &str,
        help: &str,
        label: &str,
        values: impl IntoIterator<Item = (&'v str, u64)>,
    ) -> fmt::Result {
        let mut encoder = self.0.encode_descriptor(name, help, None, MetricType::Gauge)?;
        values.into_iter().try_for_each(|(text, value)| {
            ConstGauge::new(value).encode(encoder.encode_family(&[(label, text)])?)
        })
    }

    /// A figure that only rises while the process lives. Its name gets `_total`.
    pub fn counter(&mut self, name: &str, help: &str, value: u64) -> fmt::Result {
        let encoder = self.0.encode_descriptor(name, help, None, MetricType::Counter)?;
        ConstCounter::new(value).encode(encoder)
    }
}

struct Reading<F>(F);

impl<F> fmt::Debug for Reading<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Reading")
    }
}

impl<F: Fn(&mut Scrape<'_>) -> fmt::Result + Send + Sync + 'static> Collector for Reading<F> {
    fn encode(&self, encoder: DescriptorEncoder<'_>) -> fmt::Result {
        self.0(&mut Scrape(encoder))
    }
}

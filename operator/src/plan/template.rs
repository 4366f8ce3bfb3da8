//! The user's `podTemplate`, which the API server stores unchecked.

use k8s_openapi::{DeepMerge, api::core::v1::PodTemplateSpec};
use serde_json::{Value, json};
use tablecast_spec::PodTemplate;

/// Checks a template. An error starts with the path of the field at fault.
pub fn parse(template: Option<&PodTemplate>) -> Result<PodTemplateSpec, String> {
    let given = template.map_or_else(|| json!({}), |template| json!(template));
    let parsed = serde_path_to_error::deserialize(&given).map_err(|error| error.to_string())?;
    // Kubernetes' types pass over unknown fields in silence.
    match first_lost(&given, &json!(parsed)) {
        Some(path) => Err(format!("{}: unknown field", path.trim_start_matches('.'))),
        None => Ok(parsed),
    }
}

/// Merges as `kubectl patch` does: containers, variables and volumes by name, most lists whole.
pub fn merge(layers: impl IntoIterator<Item = PodTemplateSpec>) -> PodTemplateSpec {
    let mut merged = PodTemplateSpec::default();
    layers
        .into_iter()
        .for_each(|layer| merged.merge_from(layer));
    merged
}

fn first_lost(given: &Value, kept: &Value) -> Option<String> {
    match given {
        Value::Null => None,
        _ if kept.is_null() => Some(String::new()),
        Value::Object(fields) => fields
            .iter()
            .find_map(|(name, value)| Some(format!(".{name}{}", first_lost(value, &kept[name])?))),
        Value::Array(items) => (items.iter().enumerate()).find_map(|(index, item)| {
            Some(format!("[{index}]{}", first_lost(item, &kept[index])?))
        }),
        _ => None,
    }
}

//! The user's `podTemplate`, which the API server stores unchecked.

use k8s_openapi::{
    DeepMerge,
    api::core::v1::{PodSpec, PodTemplateSpec},
};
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

/// Merges as `kubectl patch` does: containers by name, and most lists whole.
pub fn merge(layers: impl IntoIterator<Item = PodTemplateSpec>) -> PodTemplateSpec {
    let mut merged = PodTemplateSpec::default();
    for layer in layers {
        if let (Some(base), Some(layer)) = (&mut merged.spec, &layer.spec) {
            remove_replaced(base, layer);
        }
        merged.merge_from(layer);
    }
    merged
}

/// A volume or a variable has one source, so it is replaced and never merged.
fn remove_replaced(base: &mut PodSpec, layer: &PodSpec) {
    for volume in layer.volumes.iter().flatten() {
        base.volumes.get_or_insert_default().retain(|old| old.name != volume.name);
    }
    for container in &layer.containers {
        for old in base.containers.iter_mut().filter(|old| old.name == container.name) {
            for variable in container.env.iter().flatten() {
                old.env.get_or_insert_default().retain(|old| old.name != variable.name);
            }
        }
    }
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

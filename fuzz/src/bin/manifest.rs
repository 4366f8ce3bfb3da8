//! Any bytes as a manifest. What decodes must be safe to use, and survive being encoded again.

#![no_main]

use tablecast_history::Manifest;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Ok(manifest) = Manifest::decode(bytes) else {
        return;
    };
    assert_eq!(manifest.schema.maps().len(), manifest.maps.len());
    manifest.total(|shard| shard.rows);
    let encoded = serde_json::to_vec(&manifest).unwrap();
    assert_eq!(serde_json::from_slice::<Manifest>(&encoded).unwrap(), manifest);
});

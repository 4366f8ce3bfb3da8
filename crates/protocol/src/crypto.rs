//! The one cryptography library behind every TLS connection.

use std::sync::Arc;

use rustls::crypto::CryptoProvider;

/// The provider, which this also makes the default of the libraries that ask for one.
#[expect(deprecated, reason = "ring lacks only post-quantum key exchange, and builds in seconds")]
pub fn crypto_provider() -> Arc<CryptoProvider> {
    // It fails only if it has been done before.
    let _ = rustls::crypto::ring::default_provider().install_default();
    CryptoProvider::get_default().expect("a provider is installed").clone()
}

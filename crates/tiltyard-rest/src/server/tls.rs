//! The server's certificate.

use std::sync::Arc;

use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tiltyard_commit::{Error, Result};
use tokio_rustls::TlsAcceptor;

pub(super) fn acceptor(certificates: &[u8], private_key: &[u8]) -> Result<TlsAcceptor> {
    // The parser's errors may quote the key.
    let chain = CertificateDer::pem_slice_iter(certificates)
        .collect::<Result<Vec<_>, _>>()
        .ok()
        .filter(|chain| !chain.is_empty());
    let chain = chain.ok_or_else(|| Error::invalid_input("the certificate is not PEM text"))?;
    let key = PrivateKeyDer::from_pem_slice(private_key)
        .map_err(|_| Error::invalid_input("the private key is not PEM text without a passphrase"))?;
    let config = ServerConfig::builder_with_provider(Arc::new(rustls::crypto::aws_lc_rs::default_provider()))
        .with_safe_default_protocol_versions()
        .and_then(|config| config.with_no_client_auth().with_single_cert(chain, key));
    Ok(Arc::new(
        config.map_err(|error| Error::invalid_input(format!("the certificate and its key cannot be used: {error}")))?,
    )
    .into())
}

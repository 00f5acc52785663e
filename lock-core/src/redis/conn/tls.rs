//! TLS by rustls, with its own crypto provider so that the process default is left alone.

use std::path::Path;
use std::sync::Arc;

use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::pki_types::pem::{self, PemObject};
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use tokio_rustls::rustls::{self, ClientConfig, RootCertStore, crypto};

use super::network::Stream;
use crate::redis::config::TlsFiles;
use crate::store::Fault;

pub(super) struct Tls {
    roots: Arc<RootCertStore>,
    files: TlsFiles,
}

fn unreadable(setting: &str, path: &Path, error: &pem::Error) -> Fault {
    Fault::lasting(format!("cannot read {setting} {path:?} as PEM: {error}"))
}

fn certificates(setting: &str, path: &Path) -> Result<Vec<CertificateDer<'static>>, Fault> {
    CertificateDer::pem_file_iter(path)
        .and_then(Iterator::collect::<Result<Vec<_>, _>>)
        .and_then(|found| if found.is_empty() { Err(pem::Error::NoItemsFound) } else { Ok(found) })
        .map_err(|error| unreadable(setting, path, &error))
}

impl Tls {
    pub fn new(files: &TlsFiles) -> Result<Self, Fault> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(match &files.ca {
            Some(path) => certificates("tls_ca", path)?,
            None => rustls_native_certs::load_native_certs().certs,
        });
        if roots.is_empty() {
            return Err(Fault::lasting("there are no TLS root certificates: install the system's, or set tls_ca"));
        }
        Ok(Self { roots: Arc::new(roots), files: files.clone() })
    }

    /// Made for each connection, so that a renewed client certificate is picked up.
    #[allow(
        deprecated,
        reason = "ring has no post-quantum key exchange, but builds in a fraction of the time of aws-lc"
    )]
    pub fn config(&self) -> Result<ClientConfig, Fault> {
        let unusable = |error| Fault::lasting(format!("cannot use tls_cert and tls_key: {error}"));
        let builder = ClientConfig::builder_with_provider(Arc::new(crypto::ring::default_provider()))
            .with_safe_default_protocol_versions()
            .map_err(unusable)?
            .with_root_certificates(self.roots.clone());
        let Some((cert, key)) = self.files.cert.as_ref().zip(self.files.key.as_ref()) else {
            return Ok(builder.with_no_client_auth());
        };
        let private_key = PrivateKeyDer::from_pem_file(key).map_err(|error| unreadable("tls_key", key, &error))?;
        builder.with_client_auth_cert(certificates("tls_cert", cert)?, private_key).map_err(unusable)
    }
}

pub(super) async fn connect(
    config: ClientConfig,
    host: &str,
    socket: Box<dyn Stream>,
) -> Result<impl Stream + use<>, Fault> {
    let name = ServerName::try_from(host.to_owned()).map_err(|error| Fault::lasting(format!("TLS: {error}")))?;
    TlsConnector::from(Arc::new(config)).connect(name, socket).await.map_err(|error| {
        let advice = match error.get_ref().and_then(|inner| inner.downcast_ref()) {
            Some(rustls::Error::InvalidCertificate(_)) => "check tls_ca, and the names in the server's certificate",
            Some(rustls::Error::AlertReceived(_)) => "check tls_cert and tls_key",
            _ => "check that the server uses TLS on this port",
        };
        let cause = format!("the TLS handshake failed: {error}; {advice}");
        if error.kind() == std::io::ErrorKind::InvalidData { Fault::lasting(cause) } else { Fault::passing(cause) }
    })
}

//! TLS by rustls, with its own crypto provider so that the process default is left alone.

use std::path::Path;
use std::sync::Arc;

use rustls_native_certs::load_native_certs;
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::pki_types::pem::{self, PemObject};
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use tokio_rustls::rustls::{self, CertificateError, ClientConfig, RootCertStore, crypto};

use super::certificate::{Trusted, Verifier};
use super::network::Stream;
use crate::redis::config::{TlsSettings, TlsVerify};
use crate::store::Fault;

pub(super) struct Tls {
    trusted: Arc<Trusted>,
    settings: TlsSettings,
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

fn server_name(host: &str) -> Result<ServerName<'static>, Fault> {
    ServerName::try_from(host.trim().trim_matches(['[', ']']).to_owned())
        .map_err(|_| Fault::lasting(format!("TLS cannot check the name {host:?}; set tls_server_name to a host name")))
}

impl Tls {
    pub fn new(settings: &TlsSettings) -> Result<Self, Fault> {
        let pinned = settings.ca.as_ref().map(|path| certificates("tls_ca", path)).transpose()?;
        let mut roots = RootCertStore::empty();
        if settings.verify != Some(TlsVerify::None) {
            roots.add_parsable_certificates(pinned.clone().unwrap_or_else(|| load_native_certs().certs));
            if roots.is_empty() {
                return Err(Fault::lasting("there are no TLS root certificates: install the system's, or set tls_ca"));
            }
        }
        let trusted = Arc::new(Trusted { roots, pinned: pinned.unwrap_or_default() });
        Ok(Self { trusted, settings: settings.clone() })
    }

    /// For a server whose certificate may name any of `hosts`. Made for each connection, so that a renewed
    /// client certificate is picked up.
    #[allow(
        deprecated,
        reason = "ring has no post-quantum key exchange, but builds in a fraction of the time of aws-lc"
    )]
    pub fn client(&self, hosts: &[String]) -> Result<Client, Fault> {
        let TlsSettings { verify, server_name: required_name, cert, key, .. } = &self.settings;
        let hosts = required_name.as_ref().map_or(hosts, std::slice::from_ref);
        let names = hosts.iter().map(|host| server_name(host)).collect::<Result<Vec<_>, _>>()?;
        // A server that has several certificates is told which to show, and an IP address cannot be sent.
        let asked_for = names.iter().find(|name| matches!(name, ServerName::DnsName(_))).or(names.first());
        let asked_for =
            asked_for.ok_or_else(|| Fault::lasting("TLS over a Unix socket needs tls_server_name"))?.clone();

        let provider = Arc::new(crypto::ring::default_provider());
        let algorithms = provider.signature_verification_algorithms;
        let verifier = Verifier {
            verify: verify.unwrap_or_default(),
            is_name_required: required_name.is_some(),
            trusted: self.trusted.clone(),
            names,
            algorithms,
        };
        let unusable = |error| Fault::lasting(format!("cannot use tls_cert and tls_key: {error}"));
        let builder = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .map_err(unusable)?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        let config = if let (Some(cert), Some(key)) = (cert, key) {
            let private_key = PrivateKeyDer::from_pem_file(key).map_err(|error| unreadable("tls_key", key, &error))?;
            builder.with_client_auth_cert(certificates("tls_cert", cert)?, private_key).map_err(unusable)?
        } else {
            builder.with_no_client_auth()
        };
        Ok(Client { config, asked_for })
    }
}

pub(super) struct Client {
    config: ClientConfig,
    asked_for: ServerName<'static>,
}

impl Client {
    pub async fn connect(self, socket: Box<dyn Stream>) -> Result<impl Stream + use<>, Fault> {
        TlsConnector::from(Arc::new(self.config)).connect(self.asked_for, socket).await.map_err(|error| {
            let advice = advice(error.get_ref().and_then(|inner| inner.downcast_ref()));
            let cause = format!("the TLS handshake failed: {error}; {advice}");
            if error.kind() == std::io::ErrorKind::InvalidData { Fault::lasting(cause) } else { Fault::passing(cause) }
        })
    }
}

fn advice(error: Option<&rustls::Error>) -> &'static str {
    use CertificateError::{NotValidForName, NotValidForNameContext};
    match error {
        Some(rustls::Error::InvalidCertificate(NotValidForName | NotValidForNameContext { .. })) => {
            "set tls_server_name to a name in the certificate, or tls_verify=ca to check only its issuer"
        }
        Some(rustls::Error::InvalidCertificate(_)) => {
            "give the certificate or its issuer in tls_ca, or set tls_verify=none to check nothing"
        }
        Some(rustls::Error::AlertReceived(_)) => "check tls_cert and tls_key",
        _ => "check that the server uses TLS on this port, and has not reached maxclients",
    }
}

//! Checking a server's certificate.

use std::sync::Arc;

use tokio_rustls::rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use tokio_rustls::rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use tokio_rustls::rustls::crypto::{self, WebPkiSupportedAlgorithms};
use tokio_rustls::rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use tokio_rustls::rustls::server::ParsedCertificate;
use tokio_rustls::rustls::{CertificateError, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};

use crate::redis::config::TlsVerify;

#[derive(Debug)]
pub(super) struct Trusted {
    pub roots: RootCertStore,
    /// Those in `tls_ca`. A server may show one of them as its own.
    pub pinned: Vec<CertificateDer<'static>>,
}

#[derive(Debug)]
pub(super) struct Verifier {
    pub verify: TlsVerify,
    pub trusted: Arc<Trusted>,
    /// The certificate may have any of these, beside the name that was asked for.
    pub names: Vec<ServerName<'static>>,
    /// The user has given `tls_server_name`.
    pub is_name_required: bool,
    pub algorithms: WebPkiSupportedAlgorithms,
}

fn is_out_of_date(error: &Error) -> bool {
    use CertificateError::{Expired, ExpiredContext, NotValidYet, NotValidYetContext};
    matches!(
        error,
        Error::InvalidCertificate(Expired | ExpiredContext { .. } | NotValidYet | NotValidYetContext { .. })
    )
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        asked_for: &ServerName<'_>,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if self.verify == TlsVerify::None {
            return Ok(ServerCertVerified::assertion());
        }
        let Trusted { roots, pinned } = &*self.trusted;
        let parsed = ParsedCertificate::try_from(certificate)?;
        let chain = verify_server_cert_signed_by_trust_anchor(&parsed, roots, intermediates, now, self.algorithms.all);
        // The user has named this very certificate, so its issuer and its names add nothing.
        let is_pinned = pinned.contains(certificate) && !chain.as_ref().is_err_and(is_out_of_date);
        if !is_pinned {
            chain?;
        }
        let needs_a_name = self.verify == TlsVerify::Full && (!is_pinned || self.is_name_required);
        if needs_a_name && self.names.iter().all(|name| verify_server_name(&parsed, name).is_err()) {
            verify_server_name(&parsed, asked_for)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        match self.verify {
            // It would prove nothing, and fail for a certificate in a format that rustls does not read.
            TlsVerify::None => Ok(HandshakeSignatureValid::assertion()),
            _ => crypto::verify_tls12_signature(message, certificate, signature, &self.algorithms),
        }
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        match self.verify {
            TlsVerify::None => Ok(HandshakeSignatureValid::assertion()),
            _ => crypto::verify_tls13_signature(message, certificate, signature, &self.algorithms),
        }
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

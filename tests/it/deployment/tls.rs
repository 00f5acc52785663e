//! TLS, with certificates made for each test.

use std::fs;
use std::path::PathBuf;

use lock_test_support::{Port, ServerConfig};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use tempfile::TempDir;

use super::*;

const HOST: &str = "127.0.0.1";

/// The curve that is quickest in a debug build.
fn new_key() -> KeyPair {
    KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap()
}

/// A private certificate authority, and the files that it has issued.
struct Authority {
    issuer: CertifiedIssuer<'static, KeyPair>,
    dir: TempDir,
}

impl Authority {
    fn new(name: &str) -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, name);
        let issuer = CertifiedIssuer::self_signed(params, new_key()).unwrap();
        let authority = Self { issuer, dir: TempDir::new().unwrap() };
        fs::write(authority.root(), authority.issuer.pem()).unwrap();
        authority
    }

    fn root(&self) -> PathBuf {
        self.dir.path().join("root.pem")
    }

    /// The files of a certificate for `name`, and of its key.
    fn issue(&self, name: &str) -> (PathBuf, PathBuf) {
        let key = new_key();
        let certificate = CertificateParams::new([name.to_owned()]).unwrap().signed_by(&key, &self.issuer).unwrap();
        let [certificate_file, key_file] = ["crt", "key"].map(|kind| self.dir.path().join(format!("{name}.{kind}")));
        fs::write(&certificate_file, certificate.pem()).unwrap();
        fs::write(&key_file, key.serialize_pem()).unwrap();
        (certificate_file, key_file)
    }

    /// A server that announces a TLS port, and keeps its plain one for the test's own commands.
    fn serve(&self, name: &str, lines: &str, start: fn(&ServerConfig) -> Server) -> Secured {
        let (port, (certificate, key)) = (Port::reserve(), self.issue(name));
        let config = Server::config()
            .set(format!("tls-port {}\ntls-ca-cert-file {:?}", port.number(), self.root()))
            .set(format!("tls-cert-file {certificate:?}\ntls-key-file {key:?}"))
            .set("tls-auth-clients no\ntls-replication yes");
        Secured { server: start(&config.set(lines)), port }
    }

    fn url(&self, form: &str, server: &Secured, path: &str) -> String {
        format!("rediss{form}://{}{path}?tls_ca={}", server.address(), self.root().display())
    }

    fn identity(&self) -> String {
        let (certificate, key) = self.issue("client");
        format!("&tls_cert={}&tls_key={}", certificate.display(), key.display())
    }
}

struct Secured {
    server: Server,
    port: Port,
}

impl Secured {
    fn address(&self) -> String {
        format!("{HOST}:{}", self.port.number())
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_private_authority_is_trusted() {
    let authority = Authority::new("ours");
    let server = authority.serve(HOST, "", ServerConfig::start);
    use_every_mode(&authority.url("", &server, "")).await;

    let old = authority.serve("localhost", "tls-protocols TLSv1.2", ServerConfig::start);
    let builder = Locker::builder(format!("rediss://localhost:{}", old.port.number())).tls_ca(authority.root());
    take_promptly(&builder.connect().await.unwrap(), "k").await;
}

#[tokio::test]
async fn system_roots_are_trusted_and_the_default_crypto_provider_is_left_alone() {
    let worker = Worker::define(async |url| {
        take_promptly(&connect(url).await, "k").await;
        assert!(rustls::crypto::CryptoProvider::get_default().is_none());
    })
    .await;
    let authority = Authority::new("ours");
    let server = authority.serve(HOST, "", ServerConfig::start);
    let url = format!("rediss://{}", server.address());
    worker.run_with_variable("SSL_CERT_FILE", authority.root().to_str().unwrap(), &url);
    assert_invalid(&url, "certificate").await;
}

#[tokio::test]
async fn a_certificate_of_another_authority_or_name_is_refused() {
    let (ours, theirs) = (Authority::new("ours"), Authority::new("theirs"));
    let stranger = theirs.serve(HOST, "", ServerConfig::start);
    assert_invalid(&ours.url("", &stranger, ""), "tls_ca").await;
    let misnamed = ours.serve("other.invalid", "", ServerConfig::start);
    assert_invalid(&ours.url("", &misnamed, ""), "not valid for name").await;
}

#[tokio::test]
async fn a_client_certificate_is_presented_and_read_again_for_each_connection() {
    let (ours, theirs) = (Authority::new("ours"), Authority::new("theirs"));
    let secured = ours.serve(HOST, "tls-auth-clients yes", ServerConfig::start);
    let url = ours.url("", &secured, "");
    for refused in [url.clone(), url.clone() + &theirs.identity()] {
        assert_says(&Locker::connect(refused).await.unwrap_err(), "tls_cert");
    }

    let (certificate, key) = ours.issue("client");
    let locker = Locker::builder(&url).tls_identity(&certificate, &key).connect().await.unwrap();
    take_promptly(&locker, "k").await;

    let renewed = theirs.issue("client");
    fs::copy(renewed.0, certificate).unwrap();
    fs::copy(renewed.1, key).unwrap();
    secured.server.run(&["CONFIG", "SET", "tls-ca-cert-file", theirs.root().to_str().unwrap()]);
    secured.server.run(&["CLIENT", "KILL", "TYPE", "pubsub"]);
    take_promptly(&locker, "k").await;
}

#[tokio::test]
async fn the_wrong_kind_of_port_is_named() {
    let authority = Authority::new("ours");
    let secured = authority.serve(HOST, "", ServerConfig::start);
    let tls_to_plain = format!("rediss://{}?tls_ca={}", secured.server.address(), authority.root().display());
    for url in [tls_to_plain, format!("redis://{}", secured.address())] {
        assert_says(&promptly(Locker::connect(url)).await.unwrap_err(), "uses TLS");
    }
}

#[tokio::test]
async fn a_file_that_cannot_be_used_is_named() {
    let authority = Authority::new("ours");
    let server = authority.serve(HOST, "", ServerConfig::start);
    let (url, (certificate, key)) = (authority.url("", &server, ""), authority.issue("client"));
    let (certificate, key) = (certificate.display(), key.display());
    assert_invalid(&format!("{url}.missing"), "tls_ca").await;
    assert_invalid(&format!("{url}&tls_cert={key}&tls_key={certificate}"), "tls_key").await;
    assert_invalid(&format!("{url}&tls_cert={certificate}"), "tls_key").await;
    assert_invalid(&url.replace("rediss", "redis"), "rediss").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_sentinel_and_its_primary_are_reached_over_tls() {
    let authority = Authority::new("ours");
    let primary = authority.serve(HOST, "tls-auth-clients yes", ServerConfig::start);
    let lines = format!("tls-auth-clients yes\nsentinel monitor main {HOST} {} 1", primary.port.number());
    let sentinel = authority.serve(HOST, &lines, ServerConfig::start_sentinel);
    use_every_mode(&(authority.url("+sentinel", &sentinel, "/main") + &authority.identity())).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn every_node_of_a_cluster_is_reached_over_tls() {
    let authority = Authority::new("ours");
    let lines = "tls-auth-clients yes\ntls-cluster yes\ncluster-enabled yes";
    let nodes = [(); 2].map(|()| authority.serve(HOST, lines, ServerConfig::start));
    join(&nodes[0].server, &nodes[1].server, HOST, nodes[1].port.number());
    use_every_mode(&(authority.url("+cluster", &nodes[0], "") + &authority.identity())).await;
    assert!(nodes.iter().all(|node| times_run(&node.server, "eval") > 0));
}

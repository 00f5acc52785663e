//! TLS, with certificates made for each test.

use std::fs;
use std::path::PathBuf;

use lock_core::TlsVerify;
use lock_test_support::{Cluster, Sentinel, ServerConfig};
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

    /// A server with a certificate for `name`, which wants none of its clients.
    fn config(&self, name: &str) -> ServerConfig {
        let (certificate, key) = self.issue(name);
        Server::config().tls(&self.root(), &certificate, &key).set("tls-auth-clients no")
    }

    fn serve(&self, name: &str, lines: &str, start: fn(&ServerConfig) -> Server) -> Server {
        start(&self.config(name).set(lines))
    }

    fn url(&self, form: &str, server: &Server, path: &str) -> String {
        self.trusted_at(&format!("rediss{form}://{}{path}", server.address()))
    }

    fn trusted_at(&self, url: &str) -> String {
        format!("{url}?tls_ca={}", self.root().display())
    }

    fn identity(&self) -> String {
        let (certificate, key) = self.issue("client");
        format!("&tls_cert={}&tls_key={}", certificate.display(), key.display())
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_private_authority_is_trusted() {
    let authority = Authority::new("ours");
    let server = authority.serve(HOST, "", ServerConfig::start);
    use_every_mode(&authority.url("", &server, "")).await;

    let old = authority.serve("localhost", "tls-protocols TLSv1.2", ServerConfig::start);
    let builder = Locker::builder(format!("rediss://localhost:{}", old.port())).tls_ca(authority.root());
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
    let url = server.url();
    worker.run_with_variable("SSL_CERT_FILE", authority.root().to_str().unwrap(), &url);
    assert_invalid(&url, "certificate").await;
}

#[tokio::test]
async fn a_certificate_of_another_authority_or_name_is_refused() {
    let (ours, theirs) = (Authority::new("ours"), Authority::new("theirs"));
    let stranger = theirs.serve(HOST, "", ServerConfig::start);
    for advice in ["tls_ca", "tls_verify=none"] {
        assert_invalid(&ours.url("", &stranger, ""), advice).await;
    }
    assert_invalid(&(ours.url("", &stranger, "") + "&tls_verify=ca"), "UnknownIssuer").await;
    let misnamed = ours.serve("other.invalid", "", ServerConfig::start);
    assert_invalid(&ours.url("", &misnamed, ""), "not valid for name").await;
    assert_invalid(&ours.url("", &misnamed, ""), "tls_server_name").await;
}

#[tokio::test]
async fn a_certificate_is_checked_only_as_far_as_the_settings_say() {
    let authority = Authority::new("ours");
    let misnamed = authority.serve("other.invalid", "", ServerConfig::start);
    let url = authority.url("", &misnamed, "");
    for url in [
        format!("{url}&tls_server_name=other.invalid"),
        format!("{url}&tls_verify=ca"),
        format!("{}/#insecure", misnamed.url()),
        format!("{}?tls_verify=none", misnamed.url()),
        format!("{},ssl=True,sslHost=other.invalid,tls_ca={}", misnamed.address(), authority.root().display()),
    ] {
        take_promptly(&connect(url).await, "k").await;
    }
    Locker::builder(&url).tls_server_name("other.invalid").connect().await.unwrap();
    Locker::builder(&url).tls_verify(TlsVerify::Ca).connect().await.unwrap();

    let named = authority.serve(HOST, "", ServerConfig::start);
    let url = authority.url("", &named, "");
    assert_invalid(&format!("{url}&tls_server_name=other.invalid"), "not valid for name").await;
    assert_invalid(&format!("{url}&tls_server_name=no name"), "tls_server_name").await;
}

/// A server whose certificate is its own authority and names nothing, as `openssl req -x509` makes it.
fn self_signed(dir: &TempDir, name: &str, last_year: i32) -> (Server, PathBuf) {
    let mut params = CertificateParams::default();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.not_after = rcgen::date_time_ymd(last_year, 1, 1);
    let key = new_key();
    let [certificate_file, key_file] = ["crt", "key"].map(|kind| dir.path().join(format!("{name}.{kind}")));
    fs::write(&certificate_file, params.self_signed(&key).unwrap().pem()).unwrap();
    fs::write(&key_file, key.serialize_pem()).unwrap();
    let config = Server::config().tls(&certificate_file, &certificate_file, &key_file).set("tls-auth-clients no");
    (config.start(), certificate_file)
}

#[tokio::test]
async fn a_servers_own_certificate_in_tls_ca_is_trusted_until_it_expires() {
    let dir = TempDir::new().unwrap();
    let url = |server: &Server, trusted: &PathBuf| format!("{}?tls_ca={}", server.url(), trusted.display());
    let (server, certificate) = self_signed(&dir, "ours", 4000);
    take_promptly(&connect(url(&server, &certificate)).await, "k").await;

    assert_invalid(&(url(&server, &certificate) + "&tls_server_name=other.invalid"), "not valid for name").await;
    let (stranger, _) = self_signed(&dir, "theirs", 4000);
    assert_invalid(&url(&stranger, &certificate), "tls_ca").await;
    let (expired, certificate) = self_signed(&dir, "old", 2001);
    assert_invalid(&url(&expired, &certificate), "expired").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn an_announced_address_is_checked_against_the_urls_host() {
    let authority = Authority::new("ours");
    let config = authority.config("localhost").set("cluster-enabled yes");
    let nodes = [config.start(), config.start()];
    join(&nodes[0], &nodes[1], HOST, nodes[1].port());
    use_every_mode(&authority.trusted_at(&format!("rediss+cluster://localhost:{}", nodes[0].port()))).await;
    assert!(nodes.iter().all(|node| times_run(node, "eval") > 0));

    let primary = authority.serve("other.invalid", "", ServerConfig::start);
    let monitor = format!("sentinel monitor main {HOST} {} 1", primary.port());
    let sentinel = authority.serve("localhost", &monitor, ServerConfig::start_sentinel);
    let url = authority.trusted_at(&format!("rediss+sentinel://localhost:{}/main", sentinel.port()));
    assert_invalid(&url, "not valid for name").await;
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
    secured.run(&["CONFIG", "SET", "tls-ca-cert-file", theirs.root().to_str().unwrap()]);
    secured.run(&["CLIENT", "KILL", "TYPE", "pubsub"]);
    take_promptly(&locker, "k").await;
}

#[tokio::test]
async fn the_wrong_kind_of_port_is_named() {
    let authority = Authority::new("ours");
    let secured = authority.serve(HOST, "", ServerConfig::start);
    let plain = Server::start();
    let tls_to_plain = authority.url("", &plain, "");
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
    let lines = format!("tls-auth-clients yes\nsentinel monitor main {HOST} {} 1", primary.port());
    let sentinel = authority.serve(HOST, &lines, ServerConfig::start_sentinel);
    use_every_mode(&(authority.url("+sentinel", &sentinel, "/main") + &authority.identity())).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn every_node_of_a_cluster_is_reached_over_tls() {
    let authority = Authority::new("ours");
    let lines = "tls-auth-clients yes\ncluster-enabled yes";
    let nodes = [(); 2].map(|()| authority.serve(HOST, lines, ServerConfig::start));
    join(&nodes[0], &nodes[1], HOST, nodes[1].port());
    use_every_mode(&(authority.url("+cluster", &nodes[0], "") + &authority.identity())).await;
    assert!(nodes.iter().all(|node| times_run(node, "eval") > 0));
}

/// Kills `primary`, which serves the keys tagged `{k}`, under a holder and a waiter.
async fn ride_through_a_kill(url: &str, primary: &Server, heir: &Server) {
    let (here, there) = (connect(url).await, connect(url).await);
    let holder = Call::holding(here.lock("{k}held").ttl(PATIENCE).wait(PATIENCE)).await;
    let mut waiter = Call::start(there.lock("{k}held").wait_forever()).await;
    queued(&here, "{k}held", 1).await;
    let (lease, killed_at) = (holder.lease(), Instant::now());
    primary.kill();

    let after = Call::holding(there.lock("{k}after").wait(PATIENCE)).await;
    assert!(heir.query::<bool>(&["EXISTS", "lock:{k}after"]));
    after.finish().await.unwrap();
    eventually("the new primary to renew", async || {
        lease.is_held() && killed_at.elapsed() + lease.remaining() > PATIENCE
    })
    .await;

    assert!(!waiter.has_entered(), "the waiter got a held lock");
    holder.finish().await.unwrap();
    assert_rising(&[lease.token(), waiter.entered().await.token()]);
    waiter.finish().await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn sentinels_replace_a_killed_primary_over_tls() {
    let authority = Authority::new("ours");
    let config = authority.config(HOST).set("tls-auth-clients yes");
    let set = Sentinel::start_with(1, &config, &config);
    let url = authority.trusted_at(&set.url()) + &authority.identity();
    ride_through_a_kill(&url, set.primary(), set.replicas()[0]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cluster_replaces_a_killed_primary_over_tls() {
    let authority = Authority::new("ours");
    let cluster = Cluster::start_with(1, &authority.config(HOST).set("tls-auth-clients yes"));
    let (url, primary) = (authority.trusted_at(&cluster.url()) + &authority.identity(), cluster.owner("{k}"));
    ride_through_a_kill(&url, primary, cluster.replicas_of(primary)[0]).await;
}

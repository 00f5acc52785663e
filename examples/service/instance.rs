//! A running copy of the service, seen from outside over HTTP.

use lock_test_support::{Child, PATIENCE};

pub struct Instance {
    pub process: Child,
    pub client: Client,
}

impl Instance {
    /// Waits until the process listens.
    pub fn new(process: Child) -> Self {
        Self { client: Client { address: process.expect("listening on") }, process }
    }
}

pub struct Client {
    address: String,
}

impl Client {
    /// The reply's status and body.
    pub fn book(&self, live_id: u64, uid: u64) -> (u16, String) {
        send(minreq::post(format!("http://{}/events/{live_id}/bookings/{uid}", self.address)))
    }

    /// The `lock_calls_total` lines of `/metrics`.
    pub fn call_counts(&self) -> Vec<String> {
        let (_, page) = send(minreq::get(format!("http://{}/metrics", self.address)));
        page.lines().filter(|line| line.starts_with("lock_calls_total")).map(str::to_owned).collect()
    }

    /// How many calls `/metrics` counts with this outcome.
    pub fn calls(&self, outcome: &str) -> u64 {
        let label = format!("outcome=\"{outcome}\"");
        let counts = self.call_counts().into_iter().filter(|line| line.contains(&label));
        counts.filter_map(|line| line.rsplit(' ').next()?.parse::<u64>().ok()).sum()
    }
}

fn send(request: minreq::Request) -> (u16, String) {
    let reply = request.with_timeout(PATIENCE.as_secs()).send().expect("an HTTP reply");
    (reply.status_code, reply.as_str().expect("a text reply").trim().to_owned())
}

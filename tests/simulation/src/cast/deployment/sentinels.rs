//! Three Sentinels, each with its own view.

use std::rc::Rc;
use std::time::Duration;

use lock_model_server::View;

use super::{Configuration, Director};
use crate::world::{Endpoint, sleep};

const PING_PERIOD: Duration = Duration::from_millis(500);
/// A Sentinel asks its primary for new replicas once in about so many pings.
const PINGS_TO_AN_INFO: u8 = 4;

#[derive(Clone, PartialEq)]
pub struct Sentinel {
    pub own: Endpoint,
    pub configuration: Configuration,
    /// The primary is one of them.
    pub nodes: Vec<Endpoint>,
    down: Vec<Endpoint>,
}

impl Sentinel {
    fn view(&self) -> View {
        let hosts = |endpoints: &[Endpoint], but: Option<Endpoint>| {
            endpoints.iter().filter(|it| Some(**it) != but).map(Endpoint::to_string).collect()
        };
        let Configuration { epoch, primary } = self.configuration;
        View {
            own: self.own.to_string(),
            others: hosts(&Endpoint::SENTINELS, Some(self.own)),
            epoch,
            primary: primary.to_string(),
            replicas: hosts(&self.nodes, Some(primary)),
            down: hosts(&self.down, None),
        }
    }
}

impl Director {
    pub(super) fn start_sentinels(self: &Rc<Self>) {
        for own in Endpoint::SENTINELS {
            self.add_server(own);
            let sentinel = Sentinel { own, configuration: Configuration::FIRST, nodes: self.nodes(), down: Vec::new() };
            self.change(|network| network.fleet.model(own).set_view(sentinel.view()));
            self.sentinels.borrow_mut().push(sentinel);
        }
        self.spawn(async |director| {
            while director.world.is_open() {
                sleep(PING_PERIOD).await;
                Endpoint::SENTINELS.into_iter().for_each(|own| director.ping(own));
            }
        });
    }

    fn ping(&self, own: Endpoint) {
        self.update(own, |sentinel| {
            sentinel.down = sentinel.nodes.iter().copied().filter(|&node| !self.can_talk(own, node)).collect();
            let primary = sentinel.configuration.primary;
            for node in self.nodes() {
                let is_listed = self.world.network.borrow().replication.primary_of(node) == Some(primary)
                    && self.can_talk(node, primary)
                    && self.can_talk(own, primary);
                if is_listed && !sentinel.nodes.contains(&node) && self.one_in(PINGS_TO_AN_INFO) {
                    sentinel.nodes.push(node);
                }
            }
        });
    }

    /// A Sentinel takes a configuration unless it has a later one.
    pub(super) fn tell(&self, own: Endpoint, configuration: Configuration) {
        self.update(own, |sentinel| {
            sentinel.configuration = sentinel.configuration.max(configuration);
            if !sentinel.nodes.contains(&configuration.primary) {
                sentinel.nodes.push(configuration.primary);
            }
        });
    }

    /// Whether `endpoint` can talk to a Sentinel that has this configuration or a later one.
    pub(super) fn can_hear_of(&self, endpoint: Endpoint, configuration: Configuration) -> bool {
        let sentinels = self.sentinels.borrow();
        sentinels.iter().any(|it| configuration <= it.configuration && self.can_talk(it.own, endpoint))
    }

    fn update(&self, own: Endpoint, update: impl FnOnce(&mut Sentinel)) {
        let mut sentinels = self.sentinels.borrow_mut();
        let sentinel = sentinels.iter_mut().find(|sentinel| sentinel.own == own).expect("it is a Sentinel");
        let before = sentinel.clone();
        update(sentinel);
        if *sentinel != before {
            self.world.say(|| format!("{own}       has {:?}", sentinel.view()));
            self.change(|network| network.fleet.model(own).set_view(sentinel.view()));
        }
    }
}

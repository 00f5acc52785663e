//! Sets up several servers, and puts them through a seed's incidents.

mod failover;
mod incidents;
mod sentinels;
mod steps;

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use futures_util::future::join_all;
use lock_model_server::Server as Model;

use self::sentinels::Sentinel;
use crate::scenario::{Access, Deployment, Incident};
use crate::world::{Endpoint, Network, Owner, Pace, START, Server, World, sleep, world};

/// The first reign is young for most of this.
const LEAD_IN: Duration = Duration::from_secs(2);
/// Long enough to show a call that does not recover.
const LEAD_OUT: Duration = Duration::from_secs(3);
const LOOK_PERIOD: Duration = Duration::from_millis(20);

/// The result of a promotion.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Configuration {
    epoch: u64,
    primary: Endpoint,
}

impl Configuration {
    const FIRST: Self = Self { epoch: 0, primary: Endpoint::FIRST_NODE };
}

/// Plays fate, the operator and the Sentinels.
pub struct Director {
    world: Rc<World>,
    latest: Cell<Configuration>,
    /// What a plain URL follows.
    published: Cell<Configuration>,
    /// Empty behind a plain URL.
    sentinels: RefCell<Vec<Sentinel>>,
}

impl Director {
    /// Calls go on until it is done.
    pub fn start() {
        let director = Rc::new(Self {
            world: world(),
            latest: Cell::new(Configuration::FIRST),
            published: Cell::new(Configuration::FIRST),
            sentinels: RefCell::default(),
        });
        for _ in 0..director.deployment().replicas {
            director.add_replica();
        }
        if director.deployment().access == Access::Sentinels {
            director.start_sentinels();
        }
        director.spawn(async |director| {
            sleep(LEAD_IN).await;
            join_all(director.deployment().series.iter().map(|series| director.play_series(series))).await;
            sleep(LEAD_OUT).await;
            director.world.cast.is_closed.set(true);
        });
    }

    async fn play_series(self: &Rc<Self>, series: &[Incident]) {
        for &incident in series {
            sleep(self.between(0, 1500)).await;
            self.world.say(|| format!("INCIDENT {incident:?}"));
            self.world.history.borrow_mut().incidents.push((incident, self.world.timers.now()));
            self.play(incident).await;
        }
    }

    fn deployment(&self) -> &Deployment {
        self.world.scenario.deployment.as_ref().expect("only a deployment has a director")
    }

    fn primary(&self) -> Endpoint {
        self.latest.get().primary
    }

    fn spawn(self: &Rc<Self>, task: impl AsyncFnOnce(Rc<Self>) + 'static) {
        let director = self.clone();
        self.world.executor.spawn(Owner::Stage, async move { task(director).await });
    }

    fn change<T>(&self, change: impl FnOnce(&mut Network) -> T) -> T {
        let mut network = self.world.network.borrow_mut();
        network.stir();
        change(&mut network)
    }

    fn can_talk(&self, one: Endpoint, other: Endpoint) -> bool {
        self.world.network.borrow().fleet.can_talk(one, other)
    }

    fn nodes(&self) -> Vec<Endpoint> {
        self.world.network.borrow().fleet.nodes()
    }

    /// Starts a server that has been there for a while. Its start tells it from the others.
    fn add_server(&self, endpoint: Endpoint) {
        let age = Duration::from_secs(self.world.network.borrow().fleet.servers.len() as u64);
        let server = Server::unwatched(self.deployment().configure(Model::new(START - age)));
        self.change(|network| network.fleet.servers.insert(endpoint, server));
    }

    fn add_replica(&self) -> Endpoint {
        let node = Endpoint::Node(self.nodes().len() as u8);
        self.add_server(node);
        self.follow(node, self.primary());
        node
    }

    fn follow(&self, node: Endpoint, primary: Endpoint) {
        self.world.say(|| format!("{node}       follows {primary}"));
        self.change(|network| network.replication.follow(node, primary, self.usual_pace(), &mut network.fleet));
    }

    fn usual_pace(&self) -> Pace {
        Pace::Lag(self.world.scenario.round_trip)
    }

    /// A time between so many milliseconds.
    fn between(&self, least: u64, most: u64) -> Duration {
        Duration::from_micros(self.world.random(|random| random.u64(least * 1000..=most * 1000)))
    }

    fn pick<T: Copy>(&self, options: &[T]) -> T {
        self.world.random(|random| crate::scenario::pick(options, random))
    }

    fn one_in(&self, odds: u8) -> bool {
        self.world.random(|random| random.u8(..odds) == 0)
    }
}

async fn until(condition: impl Fn() -> bool) {
    while !condition() {
        sleep(LOOK_PERIOD).await;
    }
}

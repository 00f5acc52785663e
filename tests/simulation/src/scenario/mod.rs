//! What a seed chooses before it starts. Each takes only some styles and some faults, since with
//! all of them at once the rare states would seldom last long enough to matter.

mod deployment;

use std::time::Duration;

use fastrand::Rng;
use lock_checker::event::{Style, Worker};
use lock_checker::key::{Key, Pool};
use lock_workload::Plan;

pub use self::deployment::{Access, Deployment, FAULTS as DEPLOYMENT_FAULTS, Incident};
use crate::fault::FaultKind;

const LONGEST_TTL: Duration = Duration::from_secs(4);

const HAND_OVER_FAULTS: [FaultKind; 4] =
    [FaultKind::StallServer, FaultKind::Silence, FaultKind::StopReplica, FaultKind::Deschedule];

/// A kind of seed. Each has its own scenarios and checks, and numbers its seeds from 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Family {
    /// One server that never forgets, with exact checks of progress, order and cost
    #[default]
    Server,
    /// Replicas, Sentinels, failovers and losses of data
    Deployment,
}

/// A way in which a run can differ from the plain one, apart from its faults.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Twist {
    NoPubSub,
    /// Some callers are threads without a runtime.
    NoRuntime,
    DroppedCalls,
    Revokes,
    /// A guard with `max_hold` is kept beyond it.
    OverdueGuards,
}

impl Twist {
    pub const ALL: [Self; 5] =
        [Self::NoPubSub, Self::NoRuntime, Self::DroppedCalls, Self::Revokes, Self::OverdueGuards];
}

#[derive(Debug)]
pub struct Scenario {
    pub processes: u8,
    /// The tasks that make calls in the first process, and in each other.
    pub callers: (u32, u32),
    /// How many calls are made in all, unless `length` ends first.
    pub calls: u32,
    /// No call or fault begins after this.
    pub length: Duration,
    /// The longest that one takes without a fault.
    pub round_trip: Duration,
    pub faults: Vec<FaultKind>,
    /// A fault lasts for up to one of these.
    pub fault_lengths: Vec<Duration>,
    pub twists: Vec<Twist>,
    /// The longest that a caller rests between calls.
    pub rest: Duration,
    /// Without one, there is a lone server.
    pub deployment: Option<Deployment>,
    styles: Vec<Style>,
    keys: Vec<Key>,
    ttls: Vec<Duration>,
    waits: Vec<Option<Duration>>,
    /// The most writes that a body makes, and the pause between them.
    bodies: Vec<(u32, Duration)>,
}

/// A blocking call would block the simulation. `Twist::NoRuntime` takes its path through the library.
pub fn styles() -> Vec<Style> {
    Style::ALL.into_iter().filter(|style| *style != Style::Blocking).collect()
}

pub fn pick<T: Copy>(options: &[T], random: &mut Rng) -> T {
    options[random.usize(..options.len())]
}

/// From one of the options up to `most`, with repeats, which weight them.
fn some<T: Copy>(options: &[T], most: usize, random: &mut Rng) -> Vec<T> {
    (0..random.usize(1..=most)).map(|_| pick(options, random)).collect()
}

impl Scenario {
    pub fn new(family: Family, random: &mut Rng) -> Self {
        match family {
            Family::Server => Self::with_lone_server(random),
            Family::Deployment => Self::with_deployment(random),
        }
    }

    fn with_lone_server(random: &mut Rng) -> Self {
        let ms = Duration::from_millis;
        let keys = [Pool::Hot, Pool::ManyPermits, Pool::Wide].map(|pool| Key { pool, index: 0 });
        let most_styles = pick(&[1, 3, 8], random);
        let most_faults = pick(&[1, 3, 6], random);
        let usual = Self {
            processes: random.u8(1..=4),
            callers: (random.u32(1..=5), random.u32(1..=3)),
            calls: random.u32(10..=40),
            length: ms(random.u64(1000..=3000)),
            round_trip: Duration::from_micros(pick(&[200, 600, 2000], random)),
            faults: if random.u8(..5) == 0 { Vec::new() } else { some(&FaultKind::ALL, most_faults, random) },
            fault_lengths: some(&[ms(30), ms(400), ms(2500)], 3, random),
            twists: Twist::ALL.into_iter().filter(|_| random.u8(..4) == 0).collect(),
            rest: ms(pick(&[1, 100, 600], random)),
            deployment: None,
            styles: some(&styles(), most_styles, random),
            keys: some(&keys, 3, random),
            ttls: some(&[ms(300), ms(600), ms(1500), LONGEST_TTL, LONGEST_TTL], 2, random),
            waits: some(&[Some(ms(0)), Some(ms(30)), Some(ms(400)), Some(ms(2000)), None, None], 3, random),
            bodies: some(&[(1, ms(0)), (4, ms(2)), (6, ms(30)), (8, ms(100))], 2, random),
        };
        match random.u8(..20) {
            // More calls at once than a turn takes, or than a semaphore has permits.
            0 => Self {
                callers: (random.u32(20..=80), 2),
                calls: 110,
                rest: ms(1),
                styles: some(&[Style::Exclusive, Style::Shared, Style::Permits], 2, random),
                keys: vec![pick(&keys, random)],
                ttls: vec![usual.ttls[0]],
                bodies: vec![pick(&[(1, ms(0)), (3, ms(1))], random)],
                ..usual
            },
            // A long queue of processes.
            1 => Self { processes: 6, callers: (1, 1), calls: 18, keys: vec![keys[0]], waits: vec![None], ..usual },
            // Long leases that often change process, under faults that strike just then.
            2 | 3 => Self {
                processes: random.u8(2..=4),
                calls: 16,
                length: ms(6000),
                faults: some(&HAND_OVER_FAULTS, 2, random),
                fault_lengths: vec![ms(2500)],
                rest: ms(1),
                keys: vec![keys[0]],
                ttls: vec![LONGEST_TTL],
                waits: vec![None],
                bodies: vec![usual.bodies[0], (14, ms(100))],
                ..usual
            },
            _ => usual,
        }
    }

    /// No call has a longer one.
    pub fn longest_ttl(&self) -> Duration {
        self.ttls.iter().copied().fold(LONGEST_TTL, Duration::max)
    }

    pub fn url(&self, worker: Worker) -> String {
        match &self.deployment {
            Some(deployment) => deployment.access.url().to_owned(),
            // A lone server's first reign is its only one, and the checks time every call from the start.
            None if self.has_replica() => {
                format!("redis://sim?restart_grace=0s&replica_acks={}", u8::from(self.needs_replica(worker)))
            }
            None => "redis://sim?restart_grace=0s".to_owned(),
        }
    }

    pub fn has(&self, twist: Twist) -> bool {
        self.twists.contains(&twist)
    }

    pub fn has_pub_sub(&self) -> bool {
        !self.has(Twist::NoPubSub)
    }

    pub fn has_replica(&self) -> bool {
        self.faults.contains(&FaultKind::StopReplica)
    }

    pub fn needs_replica(&self, worker: Worker) -> bool {
        self.has_replica() && worker.0.is_multiple_of(2)
    }

    pub fn plan(&self, random: &mut Rng) -> Plan {
        let style = pick(&self.styles, random);
        let (most_writes, pause) = pick(&self.bodies, random);
        let mut keys = vec![pick(&self.keys, random)];
        if style == Style::Keys {
            keys.extend(some(&self.keys, 2, random));
            keys.extend((0..random.u64(..3)).map(|index| Key { pool: Pool::Slow, index }));
        }
        let overstays = style == Style::MaxHold && self.has(Twist::OverdueGuards);
        Plan {
            style,
            keys,
            ttl: pick(&self.ttls, random),
            wait: pick(&self.waits, random),
            writes: random.u32(1..=most_writes),
            pause,
            polls: u32::MAX,
            fails: random.u8(..8) == 0,
            late_write: (random.u8(..20) == 0).then(|| Duration::from_millis(random.u64(..200))),
            overstay: overstays.then(|| Duration::from_millis(random.u64(200..700))),
        }
    }
}

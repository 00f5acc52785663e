//! What a seed with several servers chooses before it starts.

use std::time::Duration;

use fastrand::Rng;
use lock_checker::event::Style;
use lock_checker::key::{Key, Pool};
use lock_model_server::Server;
use lock_workload::Plan;

use super::{Scenario, Twist, pick, some};
use crate::fault::FaultKind;

/// The faults of one process that may strike beside the incidents.
pub const FAULTS: [FaultKind; 10] = [
    FaultKind::Delay,
    FaultKind::Silence,
    FaultKind::Loss,
    FaultKind::LateRequests,
    FaultKind::Cut,
    FaultKind::Refusal,
    FaultKind::FreezeTask,
    FaultKind::FreezeRuntime,
    FaultKind::FreezeProcess,
    FaultKind::Kill,
];

/// How processes find the primary.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Access {
    Sentinels,
    /// A plain URL, whose name moves to a new primary while open connections stay.
    Name,
    /// A plain URL, behind which open connections outlast a restart and move to a new primary.
    Proxy,
}

impl Access {
    pub const ALL: [Self; 3] = [Self::Sentinels, Self::Name, Self::Proxy];

    pub fn url(self) -> &'static str {
        match self {
            Self::Sentinels => "redis+sentinel://s0:26379,s1:26379,s2:26379/main",
            Self::Name | Self::Proxy => "redis://sim",
        }
    }
}

/// Something that befalls a deployment, in several steps.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Incident {
    /// The primary comes back empty.
    Restart,
    /// The primary comes back from an older file.
    Rollback,
    Flush,
    /// Some of the library's keys are evicted.
    Eviction,
    /// Other keys are evicted for seconds on end.
    MemoryPressure,
    /// Any few processes, nodes and Sentinels are cut off.
    Partition,
    /// A replica lags, is cut off, disconnects or restarts.
    ReplicaTrouble,
    /// A node joins as a replica, and may be promoted at once.
    NewReplica,
    /// The primary goes down, and a replica takes over.
    PrimaryDies,
    /// A replica takes over from a primary that runs on, perhaps with another replica.
    ForcedFailover,
    /// A replica takes over from a primary that is cut off with a process and a Sentinel.
    StrandedPrimary,
    /// A failover, and then one back to the first primary. Under Sentinels, that was never demoted.
    FailBack,
    /// The primary loses its data, and then a replica that still has it takes over.
    Revival,
}

impl Incident {
    /// Those before `ReplicaTrouble` need no replica.
    pub const ALL: [Self; 13] = [
        Self::Restart,
        Self::Rollback,
        Self::Flush,
        Self::Eviction,
        Self::MemoryPressure,
        Self::Partition,
        Self::ReplicaTrouble,
        Self::NewReplica,
        Self::PrimaryDies,
        Self::ForcedFailover,
        Self::StrandedPrimary,
        Self::FailBack,
        Self::Revival,
    ];
}

#[derive(Debug)]
pub struct Deployment {
    pub access: Access,
    pub replicas: u8,
    /// Each series runs beside the others.
    pub series: Vec<Vec<Incident>>,
    /// How many processes, from the first, also call for keys that nobody else wants.
    pub probers: u8,
}

impl Deployment {
    fn new(random: &mut Rng) -> Self {
        let needs_most_steps =
            [Incident::ForcedFailover, Incident::FailBack, Incident::FailBack, Incident::Revival, Incident::Revival];
        let incidents = [&Incident::ALL[..], &needs_most_steps].concat();
        let series: Vec<_> = match random.u8(..8) {
            0 => vec![some(&incidents, 2, random), some(&incidents, 2, random)],
            1 => vec![some(&incidents, 3, random)],
            _ => vec![some(&incidents, 1, random)],
        };
        let needs_replica = series.iter().flatten().any(|incident| *incident >= Incident::ReplicaTrouble);
        Self {
            access: pick(&[Access::Sentinels, Access::Sentinels, Access::Name, Access::Proxy], random),
            replicas: random.u8(u8::from(needs_replica)..=2),
            series,
            probers: pick(&[0, 0, 1, 2], random),
        }
    }

    pub fn configure(&self, mut server: Server) -> Server {
        if self.may_evict() {
            server.allow_eviction();
        }
        server
    }

    fn may_evict(&self) -> bool {
        self.series.iter().flatten().any(|incident| matches!(incident, Incident::Eviction | Incident::MemoryPressure))
    }
}

impl Scenario {
    /// Few calls with long bodies, so that an incident finds a holder and a rival.
    pub(super) fn with_deployment(random: &mut Rng) -> Self {
        use Style::*;
        let ms = Duration::from_millis;
        let deployment = Deployment::new(random);
        let mut styles =
            vec![Exclusive, Exclusive, Exclusive, Exclusive, Keys, Shared, Permits, MinHold, MinHold, Guard];
        // A server that has evicted refuses `once`.
        styles.extend((!deployment.may_evict()).then_some(Once));
        let keys = [Pool::Hot, Pool::Hot, Pool::Hot, Pool::Wide].map(|pool| Key { pool, index: 0 });
        Self {
            processes: random.u8(2..=3),
            callers: (random.u32(1..=2), 1),
            // It ends with its incidents.
            calls: u32::MAX,
            length: Duration::MAX,
            round_trip: Duration::from_micros(pick(&[200, 600, 2000], random)),
            faults: if random.u8(..4) == 0 { some(&FAULTS, 2, random) } else { Vec::new() },
            fault_lengths: some(&[ms(30), ms(400), ms(2500)], 2, random),
            twists: [Twist::NoRuntime, Twist::DroppedCalls].into_iter().filter(|_| random.u8(..6) == 0).collect(),
            rest: ms(pick(&[300, 300, 1000, 5000], random)),
            styles: some(&styles, 2, random),
            keys: some(&keys, 2, random),
            ttls: vec![ms(pick(&[600, 2000, 2000, 8000, 8000], random))],
            waits: some(&[Some(ms(0)), Some(ms(400)), Some(ms(2000)), None, None], 2, random),
            bodies: some(&[(3, ms(30)), (12, ms(100)), (40, ms(100)), (40, ms(100))], 2, random),
            deployment: Some(deployment),
        }
    }

    /// Whether there are several servers behind a plain URL.
    pub fn has_moving_url(&self) -> bool {
        self.deployment.as_ref().is_some_and(|deployment| deployment.access != Access::Sentinels)
    }

    /// A short call for a key that is free, which shows whether locking goes on.
    pub fn probe(&self, random: &mut Rng) -> Plan {
        Plan {
            style: Style::Exclusive,
            keys: vec![Key::pick(Pool::Own, random)],
            wait: pick(&[Some(Duration::ZERO), None], random),
            writes: 1,
            fails: false,
            ..self.plan(random)
        }
    }
}

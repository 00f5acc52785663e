//! The things that go wrong.

use lock_checker::check::Span;
use lock_checker::event::{self, ServerFault, Shard, Worker, WorkerFault};

use crate::world::Scope;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum FaultKind {
    /// One process's packets are slow.
    Delay,
    /// They are held up, in one direction or both, and then arrive.
    Silence,
    /// They are held up, and then lost with their connections.
    Loss,
    /// Its requests are held up, and land after it has seen their connections close.
    LateRequests,
    /// Its connections are closed, once or in a burst.
    Cut,
    /// Its connections are closed, and new ones refused.
    Refusal,
    StallServer,
    FlushScripts,
    StopReplica,
    /// One caller is not polled.
    FreezeTask,
    /// No task of a process's runtime is polled. The library's thread runs on.
    FreezeRuntime,
    FreezeProcess,
    /// A caller's thread loses the processor in the middle of a poll.
    Deschedule,
    /// A process's runtime is dropped with its tasks, and a new one started.
    DropRuntime,
    Kill,
    /// `Locker::shutdown`, and then exit.
    Shutdown,
}

impl FaultKind {
    pub const ALL: [Self; 16] = [
        Self::Delay,
        Self::Silence,
        Self::Loss,
        Self::LateRequests,
        Self::Cut,
        Self::Refusal,
        Self::StallServer,
        Self::FlushScripts,
        Self::StopReplica,
        Self::FreezeTask,
        Self::FreezeRuntime,
        Self::FreezeProcess,
        Self::Deschedule,
        Self::DropRuntime,
        Self::Kill,
        Self::Shutdown,
    ];

    /// Whether it keeps a process and the server from hearing each other.
    pub fn is_outage(self) -> bool {
        use FaultKind::*;
        matches!(
            self,
            Delay | Silence | Loss | LateRequests | Cut | Refusal | StallServer | StopReplica | FreezeProcess
        )
    }

    /// Its name for the shared checker, if it can keep a `once` marker from the server.
    pub fn hindrance(self, worker: Worker) -> Option<event::Fault> {
        let fault = match self {
            Self::StopReplica => return Some(event::Fault::Server(Shard(0), ServerFault::CutReplica)),
            Self::Kill => WorkerFault::Kill,
            Self::Shutdown => WorkerFault::Shutdown,
            Self::FreezeRuntime => WorkerFault::Freeze,
            _ => self.is_outage().then_some(WorkerFault::Silence)?,
        };
        Some(event::Fault::Worker(worker, fault))
    }
}

/// One fault, as one process suffered it.
#[derive(Clone, Copy, Debug)]
pub struct Fault {
    pub kind: FaultKind,
    pub worker: Worker,
    pub span: Span,
    /// The tasks that it kept from running.
    pub frozen: Option<Scope>,
}

//! Turning a batch of jobs into as few commands as will do.

use std::time::Duration;

use redis::{Cmd, Pipeline};
use smallvec::SmallVec;

use super::job::{Form, Job};
use super::layout::{self, Layout};
use super::script::{Script, Scripts};
use crate::store::{Acquire, Action, HashedKey, IfBusy, Marker, Mode, Request, Stamp};

/// How a run of jobs is sent, in the order in which they go: what frees a key comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Shape {
    /// One `release.lua`.
    Releases,
    /// One `finish.lua`, for one job.
    Finish,
    /// One `renew.lua`.
    Renewals,
    /// A `SET NX PX` for each, then one `tokens.lua`.
    Sets,
    /// One `acquire.lua`, for one job.
    Acquire,
    /// One `permits.lua`, for jobs that are alike.
    Permits,
}

/// Jobs in the order sent, and how they divide into runs.
pub(crate) struct Batch {
    pub jobs: Vec<Job>,
    pub runs: SmallVec<(Shape, usize), 4>,
    pub stamp: Stamp,
    pub weight: usize,
}

/// Rounds up: the server must never be asked for less than the holder counts on.
fn millis(duration: Duration) -> u64 {
    u64::try_from(duration.as_nanos().div_ceil(1_000_000)).unwrap_or(u64::MAX)
}

fn are_alike(one: &Request, other: &Request) -> bool {
    one.key == other.key
        && matches!((&one.action, &other.action), (Action::Acquire(one), Action::Acquire(other)) if one == other)
}

/// What a server's `SET NX` does to a key that is not a string.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum SetNx {
    Sound,
    OverwritesOtherTypes,
}

pub(crate) struct Encoder<'a> {
    pub layout: &'a Layout,
    /// Ends this connection's wake-up channel, if it has one.
    pub listener: Option<String>,
    pub scripts: Scripts,
    /// The hashes of keys lately found taken, for which a plain SET would waste a round trip.
    contended: [u64; 256],
    set_nx: SetNx,
    buffer: String,
}

impl<'a> Encoder<'a> {
    pub fn new(layout: &'a Layout, listener: Option<String>, set_nx: SetNx) -> Self {
        Self { layout, listener, scripts: Scripts::default(), contended: [0; 256], set_nx, buffer: String::new() }
    }

    pub fn note_taken(&mut self, key: &HashedKey) {
        self.contended[usize::from(key.hash as u8)] = key.hash;
    }

    pub fn note_free(&mut self, key: &HashedKey) {
        self.contended[usize::from(key.hash as u8)] = 0;
    }

    fn shape(&self, job: &Job) -> Shape {
        let hash = job.request.key.hash;
        match job.request.action {
            Action::Release { .. } => Shape::Releases,
            Action::Finish { .. } => Shape::Finish,
            Action::Renew(_) => Shape::Renewals,
            Action::Acquire(Acquire { mode: Mode::Exclusive, min_hold: None, once: false, round: 0, .. })
                if job.form == Form::Batched
                    && self.set_nx == SetNx::Sound
                    && self.contended[usize::from(hash as u8)] != hash =>
            {
                Shape::Sets
            }
            Action::Acquire(Acquire { if_busy: IfBusy::Ignore, .. }) if job.form == Form::Batched => Shape::Permits,
            Action::Acquire(_) => Shape::Acquire,
        }
    }

    pub fn encode(&mut self, mut jobs: Vec<Job>, stamp: Stamp) -> (Pipeline, Batch) {
        // No two jobs here depend on their order: an owner has one acquire or release at a time.
        jobs.sort_by_cached_key(|job| {
            let shape = self.shape(job);
            // The scripts want equal keys adjacent.
            (job.slot, shape, if shape == Shape::Sets { 0 } else { job.request.key.hash })
        });
        let mut commands = Pipeline::with_capacity(jobs.len() + 2);
        let mut runs = SmallVec::new();
        let mut rest = &jobs[..];
        while let [first, others @ ..] = rest {
            let shape = self.shape(first);
            let joins = |job: &&Job| {
                job.form == Form::Batched
                    && job.slot == first.slot
                    && self.shape(job) == shape
                    && (shape != Shape::Permits || are_alike(&first.request, &job.request))
            };
            let batches = first.form == Form::Batched && !matches!(shape, Shape::Finish | Shape::Acquire);
            let companions = if batches { others.iter().take_while(joins).count() } else { 0 };
            let (run, later) = rest.split_at(1 + companions);
            rest = later;
            if first.form == Form::Asking {
                commands.cmd("ASKING");
            }
            let command = match (shape, &first.request.action) {
                (Shape::Sets, _) => self.sets(run, first.slot, &mut commands),
                (Shape::Permits, Action::Acquire(acquire)) => self.permits(run, first.slot, acquire),
                (_, Action::Acquire(acquire)) => self.acquire(first, acquire),
                (_, Action::Release { .. }) => self.releases(run),
                (_, Action::Finish { marker }) => self.finish(first, marker.as_ref()),
                (_, Action::Renew(_)) => self.renewals(run, stamp),
            };
            commands.add_command(command);
            runs.push((shape, run.len()));
        }
        (commands, Batch { weight: jobs.iter().map(Job::weight).sum(), jobs, runs, stamp })
    }

    fn add_keys(&mut self, jobs: &[Job], command: &mut Cmd) {
        for job in jobs {
            command.arg(self.layout.lock_key(&job.request.key.text, &mut self.buffer));
        }
    }

    fn sets(&mut self, jobs: &[Job], slot: u16, commands: &mut Pipeline) -> Cmd {
        let mut tokens = 1;
        for Job { request, .. } in jobs {
            let Action::Acquire(acquire) = &request.action else { continue };
            tokens = acquire.tokens.max(tokens);
            let mut set = Cmd::with_capacity(6, 160 + request.key.text.len());
            set.arg("SET").arg(self.layout.lock_key(&request.key.text, &mut self.buffer));
            set.arg(self.layout.short_record(request.owner, 0, &mut self.buffer))
                .arg("NX")
                .arg("PX")
                .arg(millis(acquire.lease));
            commands.add_command(set);
        }
        self.scripts.call(Script::Tokens, 1, 1).arg(self.layout.counter_key(slot)).arg(tokens).take()
    }

    fn acquire(&mut self, job: &Job, acquire: &Acquire) -> Cmd {
        let mut command = self.scripts.call(Script::Acquire, 2 + usize::from(acquire.once), 10);
        self.add_keys(std::slice::from_ref(job), &mut command);
        command.arg(self.layout.counter_key(job.slot));
        if acquire.once {
            command.arg(self.layout.marker_key(&job.request.key.text));
        }
        let listener = match acquire.if_busy {
            IfBusy::GiveUp | IfBusy::Ignore => "",
            IfBusy::Queue => self.listener.as_deref().unwrap_or("-"),
        };
        command
            .arg(self.layout.owner(job.request.owner, &mut self.buffer))
            .arg(layout::mode_text(acquire.mode, &mut itoa::Buffer::new()))
            .arg(millis(acquire.lease))
            .arg(acquire.tokens)
            .arg(acquire.min_hold.map_or(0, millis))
            .arg(acquire.round)
            .arg(listener)
            .arg(&self.layout.channels)
            .arg(acquire.replay)
            .arg(acquire.unwanted_token);
        command
    }

    fn permits(&mut self, jobs: &[Job], slot: u16, acquire: &Acquire) -> Cmd {
        let mut command = self.scripts.call(Script::Permits, 2, 4 + jobs.len());
        self.add_keys(&jobs[..1], &mut command);
        command.arg(self.layout.counter_key(slot)).arg(layout::mode_text(acquire.mode, &mut itoa::Buffer::new()));
        command.arg(millis(acquire.lease)).arg(acquire.tokens).arg(acquire.min_hold.map_or(0, millis));
        for job in jobs {
            command.arg(self.layout.owner(job.request.owner, &mut self.buffer));
        }
        command
    }

    fn releases(&mut self, jobs: &[Job]) -> Cmd {
        let mut command = self.scripts.call(Script::Release, jobs.len(), jobs.len() + 1);
        self.add_keys(jobs, &mut command);
        for Job { request, .. } in jobs {
            if let Action::Release { token } = request.action {
                command.arg(self.layout.short_record(request.owner, token, &mut self.buffer));
            }
        }
        command.arg(&self.layout.channels);
        command
    }

    fn finish(&mut self, job: &Job, marker: Option<&Marker>) -> Cmd {
        let mut command = self.scripts.call(Script::Finish, 1 + usize::from(marker.is_some()), 4);
        self.add_keys(std::slice::from_ref(job), &mut command);
        command.arg(marker.map(|_| self.layout.marker_key(&job.request.key.text)));
        command.arg(self.layout.owner(job.request.owner, &mut self.buffer)).arg(&self.layout.channels);
        if let Some(marker) = marker {
            command.arg(layout::marker_value(&marker.value)).arg(millis(marker.life));
        }
        command
    }

    fn renewals(&mut self, jobs: &[Job], stamp: Stamp) -> Cmd {
        let mut command = self.scripts.call(Script::Renew, jobs.len(), jobs.len() * 2);
        self.add_keys(jobs, &mut command);
        for Job { request, .. } in jobs {
            if let Action::Renew(renew) = request.action {
                command.arg(self.layout.short_record(request.owner, renew.token, &mut self.buffer));
                command.arg(millis(renew.lease_from(stamp.at)));
            }
        }
        command
    }
}

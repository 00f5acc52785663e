//! The worker processes, and the faults that befall one of them.

use std::env;
use std::process::{Command, ExitStatus};
use std::time::Duration;

use clap::ValueEnum;
use fastrand::Rng;
use lock_checker::event::{Event, Fault, Worker, WorkerFault};
use lock_test_support::{Child, Connection, Direction, PATIENCE};

use super::deck::Deck;
use super::network::{Effect, Party, Path};
use super::{Stage, pause};
use crate::Subject;
use crate::worker::{DRAIN, IDLE, SHUT_DOWN};

pub const WORKERS: u8 = 4;

const FAULTS: [WorkerFault; 8] = [
    WorkerFault::Kill,
    WorkerFault::Shutdown,
    WorkerFault::Freeze,
    WorkerFault::Freeze,
    WorkerFault::Cut,
    WorkerFault::Silence,
    WorkerFault::LoseReplies,
    WorkerFault::StallRequests,
];
/// A worker that is still connecting does not hear the order to shut down.
const SHUTDOWN_PATIENCE: Duration = Duration::from_secs(3);

pub struct Crew<'a> {
    stage: &'a Stage<'a>,
    children: Vec<Child>,
    started: u32,
    random: Rng,
}

impl<'a> Crew<'a> {
    pub fn start(stage: &'a Stage<'a>, random: Rng) -> Self {
        let mut crew = Self { stage, children: Vec::new(), started: 0, random };
        crew.children = (0..WORKERS).map(|worker| crew.hire(Worker(worker))).collect();
        crew
    }

    fn hire(&mut self, worker: Worker) -> Child {
        self.started += 1;
        let Stage { options, servers, history, .. } = self.stage;
        let settings: &[_] = if options.subject == Subject::NoGrace { &["restart_grace=0s"] } else { &[] };
        let subject = options.subject.to_possible_value().expect("no subject is hidden");
        let numbers = [worker.0.into(), self.started.into(), options.tasks.into(), self.random.u64(..)];
        let mut command = Command::new(env::current_exe().expect("find this program"));
        command.arg("worker").arg(servers.url(worker, settings)).arg(history).arg(subject.get_name());
        Child::spawn(command.args(numbers.map(|number| number.to_string())))
    }

    fn replace_failed(&mut self, worker: Worker, status: ExitStatus) {
        eprintln!("{worker:?} ended unasked: {status}");
        self.stage.recorder.record(Event::WorkerFailed(worker));
        self.children[usize::from(worker.0)] = self.hire(worker);
    }

    pub fn suffer_faults(&mut self) {
        let chosen = &self.stage.options.worker_faults;
        let faults = if chosen.is_empty() { FAULTS.to_vec() } else { chosen.clone() };
        let mut deck = Deck::new(faults, self.random.fork());
        while self.stage.is_running() {
            pause(&mut self.random, 300..1200);
            let (worker, fault) = (Worker(self.random.u8(..WORKERS)), deck.draw());
            if let Some(status) = self.children[usize::from(worker.0)].exit_status() {
                self.replace_failed(worker, status);
            }
            self.stage.recorder.during(Fault::Worker(worker, fault), || self.inject(worker, fault));
        }
    }

    fn inject(&mut self, worker: Worker, fault: WorkerFault) {
        let (network, path) = (&self.stage.network, Path::from(Party::Worker(worker)));
        let child = &mut self.children[usize::from(worker.0)];
        match fault {
            WorkerFault::Kill | WorkerFault::Shutdown => {
                if fault == WorkerFault::Shutdown {
                    child.send(SHUT_DOWN);
                    // It prints nothing, so this returns when it exits.
                    let _ = child.line_within(SHUTDOWN_PATIENCE);
                }
                if let Some(status) = child.exit_status().filter(|status| !status.success()) {
                    return self.replace_failed(worker, status);
                }
                child.kill();
                self.children[usize::from(worker.0)] = self.hire(worker);
            }
            WorkerFault::Freeze => {
                child.freeze();
                pause(&mut self.random, 100..2000);
                child.resume();
            }
            WorkerFault::Cut => network.each(path, Connection::cut),
            WorkerFault::Silence => {
                let _silent = network.block(path, Effect::Silence);
                pause(&mut self.random, 100..2000);
            }
            WorkerFault::LoseReplies => {
                let _held = network.block(path, Effect::Hold(Direction::Replies));
                pause(&mut self.random, 100..600);
                network.each(path, Connection::cut);
            }
            WorkerFault::StallRequests => {
                let stalled = network.strand_requests(path, || pause(&mut self.random, 100..400));
                pause(&mut self.random, 50..600);
                stalled.iter().for_each(|connection| connection.deliver(Direction::Requests));
            }
        }
    }

    /// Lets every call end. The workers stay alive until the crew is dropped.
    pub fn drain(&mut self) {
        for child in &mut self.children {
            if child.exit_status().is_none() {
                child.send(DRAIN);
            }
        }
        for (worker, child) in (0..).zip(&self.children) {
            if !child.line_within(PATIENCE).is_ok_and(|line| line == IDLE) {
                self.stage.recorder.record(Event::WorkerFailed(Worker(worker)));
            }
        }
    }
}

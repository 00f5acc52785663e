//! One connection's life: it sends whatever has gathered, and hands the replies back.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::{Context, Poll};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use parking_lot::MutexGuard;
use redis::{PushInfo, PushKind, RedisResult, Value};
use tokio::sync::oneshot;

use super::acks::{self, Acks, Checks};
use super::batch::{Batch, Encoder};
use super::dial::{self, Connection};
use super::health::{Health, LOOK_SECTIONS};
use super::info::Info;
use super::job::Job;
use super::link::Mailbox;
use super::node::Node;
use super::replication::Proof;
use super::replies::{self, Next};
use super::{RedisStore, faults};
use crate::engine::Engine;
use crate::settings::Deployment;
use crate::store::{Action, Fault, Lane, Reach};
use crate::timing::{self, Moment};
use crate::{observe, watchdog};

/// Many small batches in flight keep the client and the server working at the same time.
const DEPTH: usize = 16;
const BATCH_JOBS: usize = 128;
/// Larger, to share a WAIT, yet within the argument limits of Lua and of hosted servers.
const ACKNOWLEDGED_BATCH_JOBS: usize = 512;
const MAX_BYTES_IN_FLIGHT: usize = 512 << 10;
const SILENT_BEATS: u32 = (timing::SILENCE.as_millis() / watchdog::BEAT.as_millis()) as u32;

enum Sent {
    Batch(Batch, Checks),
    Query(oneshot::Sender<Result<Vec<Value>, Fault>>),
}

pub(super) struct Session<'a> {
    node: &'a Arc<Node>,
    store: &'a Arc<RedisStore>,
    mailbox: &'a Mailbox,
    lane: Lane,
    connection: Connection,
    encoder: Encoder<'a>,
    in_flight: VecDeque<(BoxFuture<'static, RedisResult<Vec<Value>>>, Sent)>,
    acks: Acks,
    /// How many promotions the node had shown when this connection was opened.
    promotions: u32,
    /// It has just let other tasks run, and must now send.
    yielded: bool,
    /// The beat at which the server last answered, or was first owed to.
    heard_at: u32,
}

impl<'a> Session<'a> {
    pub async fn open(
        node: &'a Arc<Node>,
        store: &'a Arc<RedisStore>,
        mailbox: &'a Mailbox,
        lane: Lane,
    ) -> Result<Self, Fault> {
        let (settings, layout) = (&store.settings, &store.layout);
        let opening = async {
            let mut connection = store.dialer.dial(&node.address, &settings.login, settings.database).await?;
            let asked_at = store.clock.now();
            let observe = |mut replies: Vec<Value>| {
                let mut health = node.health.lock();
                health.observe(replies.pop(), asked_at, store.clock.now()).map(|()| health.replication.promotions())
            };
            let was_denied = node.health.lock().is_info_denied();
            let promotions = observe(connection.query([redis::cmd("INFO")]).await?)?;
            if node.health.lock().is_info_denied() {
                let probe = node.health.lock().probe();
                observe(connection.query([probe]).await?)?;
                if !was_denied {
                    observe::eviction_unchecked(&node.address);
                }
            }
            // Each connection has a channel of its own, so that a wake-up arrives on the
            // runtime that is waiting for it. Revocations come to the locker's channel.
            let (channel, listener) = ([&*layout.channels, &layout.id].concat(), store.next_listener());
            let listens = connection.subscribe(&format!("{channel}{listener}")).await;
            if listens && lane == Lane::Home {
                connection.subscribe(&channel).await;
            }
            Ok((connection, listens.then_some(listener), promotions))
        };
        let (connection, listener, promotions) = dial::in_time(store.clock, opening).await?;
        Ok(Self {
            node,
            store,
            mailbox,
            lane,
            connection,
            encoder: Encoder::new(layout, listener),
            in_flight: VecDeque::new(),
            acks: Acks::new(),
            promotions,
            yielded: false,
            heard_at: 0,
        })
    }

    /// Fails once the address has led to a promoted server, while this connection may lead to the old one.
    fn health(&self) -> Result<MutexGuard<'a, Health>, Fault> {
        let health = self.node.health.lock();
        (health.replication.promotions() == self.promotions)
            .then_some(health)
            .ok_or_else(|| Fault::passing("a replica has been promoted"))
    }

    /// Ready when the connection is broken.
    pub fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Fault> {
        let closed = self.connection.driver.poll_unpin(cx).is_ready();
        let Some(engine) = self.store.engine.upgrade() else { return Poll::Pending };
        if closed {
            // Before any reply that came with the end is handed on.
            engine.doubt_all_leases();
        }
        let beat = self.mailbox.beats.load(Ordering::Relaxed);
        if let Err(fault) = self.health().map(drop).and_then(|()| self.receive(&engine, beat, cx)) {
            return Poll::Ready(fault);
        }
        if closed {
            return Poll::Ready(Fault::passing("the connection was closed"));
        }
        // After the replies, so that a wake-up finds the request that it answers.
        while let Some(Ok(push)) = self.connection.pushes.as_mut().map(|pushes| pushes.try_recv()) {
            self.on_push(&push, &engine);
        }
        if self.in_flight.is_empty() {
            self.heard_at = beat;
        } else if beat.wrapping_sub(self.heard_at) > SILENT_BEATS {
            return Poll::Ready(Fault::passing("the server has not answered for 1 s"));
        }
        while self.send_next(&engine, cx) {}
        Poll::Pending
    }

    fn receive(&mut self, engine: &Engine, beat: u32, cx: &mut Context<'_>) -> Result<(), Fault> {
        while let Some((replies, _)) = self.in_flight.front_mut()
            && let Poll::Ready(replies) = replies.poll_unpin(cx)
        {
            let mut replies = replies.map_err(|error| faults::from_client(&error))?;
            self.heard_at = beat;
            match self.in_flight.pop_front() {
                Some((_, Sent::Batch(batch, checks))) => {
                    let wait_reply = checks.waits_for.and_then(|_| replies.pop());
                    let info =
                        checks.looks.then(|| replies.split_off(replies.len().saturating_sub(LOOK_SECTIONS.len())));
                    let sent_at = batch.stamp.at;
                    self.on_replies(batch, checks.proof, replies, engine)?;
                    let offset =
                        info.map(|info| self.on_look(info, checks.proof, sent_at, engine)).transpose()?.flatten();
                    if let Some(wanted) = checks.waits_for {
                        self.on_wait_reply(wait_reply, wanted, offset, sent_at, engine);
                    }
                }
                Some((_, Sent::Query(reply))) => drop(reply.send(Ok(replies))),
                None => {}
            }
        }
        Ok(())
    }

    fn on_replies(&mut self, batch: Batch, proof: Proof, replies: Vec<Value>, engine: &Engine) -> Result<(), Fault> {
        let (time, store, lane) = (engine.stamp(), self.store, self.lane);
        let read_only = replies.iter().find_map(|reply| match reply {
            Value::ServerError(error) if faults::is_read_only(error) => Some(faults::from_server(error)),
            _ => None,
        });
        replies::read(batch, replies, &mut self.encoder, &self.node.address, &mut |job, next| match next {
            Next::Answer(answer) if proof != Proof::None && acks::reports_a_write(&job, &answer) => {
                self.acks.hold_back(job, answer, time.at)
            }
            Next::Answer(answer) => engine.answer(&job.request, answer, lane, time),
            Next::Resend(redirect) => store.resend(job, redirect, lane),
        });

        read_only.map_or(Ok(()), Err)
    }

    /// Returns the primary's offset.
    fn on_look(
        &mut self,
        replies: Vec<Value>,
        proof: Proof,
        sent_at: Moment,
        engine: &Engine,
    ) -> Result<Option<u64>, Fault> {
        let (mut health, time) = (self.health()?, engine.stamp());
        let Some(text) = health.observe_replication(replies, sent_at, time.at)? else { return Ok(None) };
        let accepted: Vec<_> = match proof {
            Proof::Acks(replicas) => self.acks.take_acknowledged(Info(&text), replicas).collect(),
            _ if health.proof(&self.store.settings, time.at) == Proof::Look => self.acks.take(Moment::NEVER).collect(),
            _ => Vec::new(),
        };
        if proof != Proof::Look && !accepted.is_empty() {
            health.replication.acknowledged();
        }
        drop(health);
        for (job, answer) in accepted {
            engine.answer(&job.request, answer, self.lane, time);
        }
        Ok(Some(Info(&text).offset()))
    }

    fn on_wait_reply(
        &mut self,
        reply: Option<Value>,
        wanted: u32,
        offset: Option<u64>,
        sent_at: Moment,
        engine: &Engine,
    ) {
        let time = engine.stamp();
        let (fault, due_by) = match faults::read::<u32>(reply) {
            Ok(acks) if acks >= wanted => {
                // From Redis 7.2, a WAIT that follows no write succeeds whatever the replicas do.
                if self.acks.are_awaited() {
                    let replication = &mut self.node.health.lock().replication;
                    replication.acknowledged();
                    replication.stood(sent_at);
                }
                self.acks.note_success();
                return self.accept_held_back(engine);
            }
            Ok(acks) => {
                let mut health = self.node.health.lock();
                health.note_miss(offset, sent_at);
                self.acks.note_miss(!health.is_info_denied(), time.at);
                let cause =
                    format!("{acks} of {wanted} replicas acknowledged the write; restore them, or lower replica_acks");
                (Fault::passing(cause), time.at)
            }
            Err(Fault::Lasting(cause)) => {
                let cause =
                    format!("WAIT is needed to confirm locks on a replica; allow it, or set replica_acks=0 ({cause})");
                (Fault::lasting(cause), Moment::NEVER)
            }
            Err(fault) => (fault, Moment::NEVER),
        };
        let jobs = self.acks.take(due_by).map(|(job, _)| job);
        self.store.fail(jobs, &fault.at(&self.node.address), Reach::Answered, self.lane);
    }

    fn accept_held_back(&mut self, engine: &Engine) {
        let time = engine.stamp();
        for (job, answer) in self.acks.take(Moment::NEVER) {
            engine.answer(&job.request, answer, self.lane, time);
        }
    }

    fn on_push(&self, push: &PushInfo, engine: &Engine) {
        if let (PushKind::Message, [_, Value::BulkString(message)]) = (&push.kind, &push.data[..])
            && let Some((key, push)) = str::from_utf8(message).ok().and_then(|message| self.store.layout.push(message))
        {
            engine.apply(&engine.table.key(key.into()), self.lane, engine.stamp(), |entry, step| {
                entry.on_push(push, step)
            });
        }
    }

    /// Whether another write may go before those in flight are answered.
    fn has_room(&self) -> bool {
        let depth = match (self.acks.waits(), self.acks.are_awaited()) {
            (false, _) => DEPTH,
            // Each batch ends in a WAIT, which blocks those behind it.
            (true, false) => 2,
            (true, true) => 1,
        };
        let weight = |(_, sent): &(_, Sent)| if let Sent::Batch(batch, _) = sent { batch.weight } else { 0 };
        self.in_flight.len() < depth && self.in_flight.iter().map(weight).sum::<usize>() <= MAX_BYTES_IN_FLIGHT
    }

    /// Returns whether there may be more to send.
    fn send_next(&mut self, engine: &Engine, cx: &mut Context<'_>) -> bool {
        let mut inbox = self.mailbox.inbox();
        let waiting_for_acks = self.in_flight.is_empty() && self.acks.are_awaited();
        let has_room = self.has_room();
        if !has_room || inbox.is_empty() && !waiting_for_acks {
            (inbox.listening, inbox.in_flight) = (has_room, !self.in_flight.is_empty());
            return false;
        }
        // The server is busy anyway, so let the other ready tasks add to this batch first.
        if !self.in_flight.is_empty() && inbox.len() < BATCH_JOBS && !std::mem::replace(&mut self.yielded, true) {
            self.mailbox.yields.store(true, Ordering::Relaxed);
            return false;
        }
        self.yielded = false;
        inbox.in_flight = true;
        // Queries are few, and must not wait for a busy link to fall idle.
        let (commands, sent) = if let Some(query) = inbox.queries.pop_front() {
            drop(inbox);
            (dial::pipeline(query.commands), Sent::Query(query.reply))
        } else {
            let jobs = inbox.take_batch(if self.acks.waits() { ACKNOWLEDGED_BATCH_JOBS } else { BATCH_JOBS });
            let backlog = !inbox.is_empty();
            drop(inbox);
            let Some(sendable) = self.prepare(jobs, backlog, engine) else { return !self.node.is_retired() };
            sendable
        };
        let mut replies = self.connection.send(commands);
        if let Poll::Ready(early) = replies.poll_unpin(cx) {
            replies = std::future::ready(early).boxed();
            cx.waker().wake_by_ref();
        }
        self.in_flight.push_back((replies, sent));
        true
    }

    fn prepare(&mut self, mut jobs: Vec<Job>, backlog: bool, engine: &Engine) -> Option<(redis::Pipeline, Sent)> {
        let (settings, stamp) = (&self.store.settings, engine.stamp());
        // After the stamp, so that a replaced primary confirms nothing in the new epoch.
        if self.node.is_retired() {
            self.store.fail(jobs, &Fault::Rerouted, Reach::Unsent, Lane::Home);
            return None;
        }
        let health = self.node.health.lock();
        let (refusal, proof) = (health.refusal(settings, stamp.at), health.proof(settings, stamp.at));
        let has_info = !health.is_info_denied();
        drop(health);
        if let Some(fault) = refusal {
            let acquires: Vec<_> =
                jobs.extract_if(.., |job| matches!(job.request.action, Action::Acquire(_))).collect();
            self.store.fail(acquires, &fault.at(&self.node.address), Reach::Unsent, self.lane);
        }
        self.acks.require(proof);
        if proof == Proof::None {
            self.accept_held_back(engine);
        }
        if jobs.is_empty() && !self.acks.are_awaited() {
            return None;
        }
        // A grant that comes by push has no proof, and in a cluster its release has no counter.
        let grants_by_push = proof == Proof::None && settings.deployment != Deployment::Cluster;
        let (mut commands, batch) = self.encoder.encode(jobs, stamp, grants_by_push);
        let checks = self.acks.add_checks(&mut commands, has_info, backlog, stamp.at);
        (!commands.is_empty()).then_some((commands, Sent::Batch(batch, checks)))
    }

    pub fn fail_all(&mut self, fault: &Fault, lane: Lane) {
        let unacknowledged = self.acks.take(Moment::NEVER).map(|(job, _)| job);
        self.store.fail(unacknowledged, fault, Reach::Answered, lane);
        for (_, sent) in self.in_flight.drain(..) {
            match sent {
                Sent::Batch(batch, _) => self.store.fail(batch.jobs, fault, Reach::Unknown, lane),
                Sent::Query(reply) => drop(reply.send(Err(fault.clone()))),
            }
        }
    }
}

impl Drop for Session<'_> {
    fn drop(&mut self) {
        self.fail_all(&Fault::Rerouted, Lane::Home);
    }
}

//! One connection's life: it sends whatever has gathered, and hands the replies back.

use std::collections::VecDeque;
use std::sync::atomic::Ordering;
use std::task::{Context, Poll};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use parking_lot::MutexGuard;
use redis::{PushInfo, PushKind, RedisResult, Value};
use tokio::sync::oneshot;

use super::acks::{self, Acks, Checks};
use super::connection::{self, Connection};
use super::mailbox::Mailbox;
use super::server::Server;
use super::shared::Shared;
use crate::redis::trust::health::{Health, LOOK_SECTIONS};
use crate::redis::trust::info::Info;
use crate::redis::trust::replication::Proof;
use crate::redis::trust::shards;
use crate::redis::wire::batch::{Batch, Encoder};
use crate::redis::wire::faults;
use crate::redis::wire::job::Job;
use crate::redis::wire::replies::{self, Next};
use crate::store::{Action, BEAT, Events, Fault, Lane, Moment, Reach, ServerNews};

/// Many small batches in flight keep the client and the server working at the same time.
const DEPTH: usize = 16;
const BATCH_JOBS: usize = 128;
/// Larger, to share a WAIT, yet within the argument limits of Lua and of hosted servers.
const ACKNOWLEDGED_BATCH_JOBS: usize = 512;
const MAX_BYTES_IN_FLIGHT: usize = 512 << 10;

enum Sent {
    Batch(Batch, Checks),
    Query(oneshot::Sender<Result<Vec<Value>, Fault>>),
}

pub(super) struct Session<'a> {
    server: &'a Server,
    shared: &'a Shared,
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
    /// The beat at which bytes last came from the server, or were first owed.
    heard_at: u32,
}

impl<'a> Session<'a> {
    pub async fn open(server: &'a Server, mailbox: &'a Mailbox, lane: Lane) -> Result<Self, Fault> {
        let shared = &*server.shared;
        let Shared { settings, layout, platform, dialer, .. } = shared;
        let mut connection = dialer.dial(&server.address, &settings.login, settings.database).await?;
        // Each connection has a channel of its own, so that a wake-up arrives on the
        // runtime that is waiting for it. Revocations come to the locker's channel, which all
        // connections hear, since the one that won a hold may be the only one that is open.
        let lockers_channel = [&*layout.channels, &layout.id].concat();
        let listener = shared.next_listener();
        let channels = [&*format!("{lockers_channel}{listener}"), &lockers_channel];

        let asked_at = platform.now();
        let observe = |mut replies: Vec<Value>| {
            let mut health = server.health.lock();
            health.observe(replies.pop(), asked_at, platform.now()).map(|()| health.replication.promotions())
        };
        let was_denied = server.health.lock().is_info_denied();
        let questions =
            [redis::cmd("INFO")].into_iter().chain(shards::probe(layout).filter(|_| !dialer.has_connected()));
        let (mut info, listens) = dialer.in_time(connection.query_and_subscribe(questions, &channels)).await?;
        let sharding = info.split_off(info.len().min(1));
        let promotions = observe(info)?;
        shards::check(sharding.first(), layout)?;
        if server.health.lock().is_info_denied() {
            let probe = server.health.lock().probe();
            observe(dialer.in_time(connection.query([probe])).await?)?;
            if !was_denied {
                shared.report(&server.address, ServerNews::EvictionUnchecked);
            }
        }
        dialer.note_success();
        Ok(Self {
            server,
            shared,
            mailbox,
            lane,
            connection,
            encoder: Encoder::new(layout, listens.then_some(listener)),
            in_flight: VecDeque::new(),
            acks: Acks::new(),
            promotions,
            yielded: false,
            heard_at: 0,
        })
    }

    /// Fails once the address has led to a promoted server, while this connection may lead to the old one.
    fn health(&self) -> Result<MutexGuard<'a, Health>, Fault> {
        let health = self.server.health.lock();
        (health.replication.promotions() == self.promotions)
            .then_some(health)
            .ok_or_else(|| Fault::passing("a replica has been promoted"))
    }

    /// Ready when the connection is broken.
    pub fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Fault> {
        let closed = self.connection.io.poll_unpin(cx).is_ready();
        let Some(events) = self.shared.events.upgrade() else { return Poll::Pending };
        if closed {
            // Before any reply that came with the end is handed on.
            events.doubt();
        }
        let beat = self.mailbox.beats.load(Ordering::Relaxed);
        if let Err(fault) = self.health().map(drop).and_then(|()| self.receive(&*events, cx)) {
            return Poll::Ready(fault);
        }
        if closed {
            return Poll::Ready(Fault::passing("the connection was closed"));
        }
        // After the replies, so that a wake-up finds the request that it answers.
        while let Some(Ok(push)) = self.connection.pushes.as_mut().map(|pushes| pushes.try_recv()) {
            self.on_push(&push, &*events);
        }
        let timeout = self.shared.settings.timeout.max(self.acks.longest_silence());
        if self.connection.take_new_bytes() || self.in_flight.is_empty() {
            self.heard_at = beat;
        } else if BEAT * beat.wrapping_sub(self.heard_at) > timeout {
            let cause = format!("the server has not answered for {timeout:?}; if it is only slow, raise timeout");
            return Poll::Ready(Fault::passing(cause));
        }
        while self.send_next(&*events, cx) {}
        Poll::Pending
    }

    fn receive(&mut self, events: &dyn Events, cx: &mut Context<'_>) -> Result<(), Fault> {
        while let Some((replies, _)) = self.in_flight.front_mut()
            && let Poll::Ready(replies) = replies.poll_unpin(cx)
        {
            let mut replies = replies.map_err(|error| faults::from_client(&error))?;
            match self.in_flight.pop_front() {
                Some((_, Sent::Batch(batch, checks))) => {
                    let wait_reply = checks.waits_for.and_then(|_| replies.pop());
                    let info =
                        checks.looks.then(|| replies.split_off(replies.len().saturating_sub(LOOK_SECTIONS.len())));
                    let sent_at = batch.stamp.at;
                    self.on_replies(batch, checks.proof, replies, events)?;
                    let offset =
                        info.map(|info| self.on_look(info, checks.proof, sent_at, events)).transpose()?.flatten();
                    if let Some(wanted) = checks.waits_for {
                        self.on_wait_reply(wait_reply, wanted, offset, sent_at, events);
                    }
                }
                Some((_, Sent::Query(reply))) => drop(reply.send(Ok(replies))),
                None => {}
            }
        }
        Ok(())
    }

    fn on_replies(
        &mut self,
        batch: Batch,
        proof: Proof,
        replies: Vec<Value>,
        events: &dyn Events,
    ) -> Result<(), Fault> {
        let now = events.stamp();
        let lane = self.lane;
        let read_only = replies.iter().find_map(|reply| match reply {
            Value::ServerError(error) if faults::is_read_only(error) => Some(faults::from_server(error)),
            _ => None,
        });
        replies::read(batch, replies, &mut self.encoder, &self.server.address, &mut |job, next| match next {
            Next::Answer(answer) if proof != Proof::None && acks::reports_a_write(&job, &answer) => {
                self.acks.hold_back(job, answer, now.at)
            }
            Next::Answer(answer) => events.answer(&job.request, answer, lane, now),
            Next::Resend(redirect) => {
                if let Some(router) = self.server.router.upgrade() {
                    router.resend(job, redirect, lane);
                }
            }
        });

        read_only.map_or(Ok(()), Err)
    }

    /// Returns the primary's offset.
    fn on_look(
        &mut self,
        replies: Vec<Value>,
        proof: Proof,
        sent_at: Moment,
        events: &dyn Events,
    ) -> Result<Option<u64>, Fault> {
        let now = events.stamp();
        let mut health = self.health()?;
        let Some(text) = health.observe_replication(replies, sent_at, now.at)? else { return Ok(None) };
        let accepted: Vec<_> = match proof {
            Proof::Acks(replicas) => self.acks.take_acknowledged(Info(&text), replicas).collect(),
            _ if health.proof(&self.shared.settings, now.at) == Proof::Look => self.acks.take(Moment::NEVER).collect(),
            _ => Vec::new(),
        };
        if proof != Proof::Look && !accepted.is_empty() {
            health.replication.acknowledged();
        }
        drop(health);
        for (job, answer) in accepted {
            events.answer(&job.request, answer, self.lane, now);
        }
        Ok(Some(Info(&text).offset()))
    }

    fn on_wait_reply(
        &mut self,
        reply: Option<Value>,
        wanted: u32,
        offset: Option<u64>,
        sent_at: Moment,
        events: &dyn Events,
    ) {
        let now = events.stamp();
        let (fault, due_by) = match faults::read::<u32>(reply) {
            Ok(acks) if acks >= wanted => {
                // From Redis 7.2, a WAIT that follows no write succeeds whatever the replicas do.
                if self.acks.are_awaited() {
                    let replication = &mut self.server.health.lock().replication;
                    replication.acknowledged();
                    replication.stood(sent_at);
                }
                self.acks.note_success();
                return self.accept_held_back(events);
            }
            Ok(acks) => {
                let mut health = self.server.health.lock();
                health.note_miss(offset, sent_at);
                self.acks.note_miss(!health.is_info_denied(), now.at);
                let cause =
                    format!("{acks} of {wanted} replicas acknowledged the write; restore them, or lower replica_acks");
                (Fault::passing(cause), now.at)
            }
            Err(Fault::Lasting(cause)) => {
                let cause =
                    format!("WAIT is needed to confirm locks on a replica; allow it, or set replica_acks=0 ({cause})");
                (Fault::lasting(cause), Moment::NEVER)
            }
            Err(fault) => (fault, Moment::NEVER),
        };
        let jobs = self.acks.take(due_by).map(|(job, _)| job);
        self.shared.fail(jobs, &fault.at(&self.server.address), Reach::Answered, self.lane);
    }

    fn accept_held_back(&mut self, events: &dyn Events) {
        let now = events.stamp();
        for (job, answer) in self.acks.take(Moment::NEVER) {
            events.answer(&job.request, answer, self.lane, now);
        }
    }

    fn on_push(&self, push: &PushInfo, events: &dyn Events) {
        if let (PushKind::Message, [_, Value::BulkString(message)]) = (&push.kind, &push.data[..])
            && let Ok(message) = str::from_utf8(message)
            && let Some((key, wake_up)) = self.shared.layout.wake_up(message)
        {
            events.wake_up(key.into(), wake_up, self.lane);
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
    fn send_next(&mut self, events: &dyn Events, cx: &mut Context<'_>) -> bool {
        let mut inbox = self.mailbox.inbox();
        let waiting_for_acks = self.in_flight.is_empty() && self.acks.are_awaited();
        let has_room = self.has_room();
        if !has_room || inbox.is_empty() && !waiting_for_acks {
            inbox.listening = has_room;
            inbox.in_flight = !self.in_flight.is_empty();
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
            (connection::pipeline(query.commands), Sent::Query(query.reply))
        } else {
            let jobs = inbox.take_batch(if self.acks.waits() { ACKNOWLEDGED_BATCH_JOBS } else { BATCH_JOBS });
            let backlog = !inbox.is_empty();
            drop(inbox);
            let Some(sendable) = self.prepare(jobs, backlog, events) else { return !self.server.is_retired() };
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

    fn prepare(&mut self, mut jobs: Vec<Job>, backlog: bool, events: &dyn Events) -> Option<(redis::Pipeline, Sent)> {
        let settings = &self.shared.settings;
        let stamp = events.stamp();
        // After the stamp, so that a replaced primary confirms nothing in the new generation.
        if self.server.is_retired() {
            self.shared.fail(jobs, &Fault::Rerouted, Reach::Unsent, Lane::Library);
            return None;
        }
        let health = self.server.health.lock();
        let refusal = health.refusal(settings, stamp.at);
        let proof = health.proof(settings, stamp.at);
        let has_info = !health.is_info_denied();
        drop(health);
        if let Some(fault) = refusal {
            let acquires: Vec<_> =
                jobs.extract_if(.., |job| matches!(job.request.action, Action::Acquire(_))).collect();
            self.shared.fail(acquires, &fault.at(&self.server.address), Reach::Unsent, self.lane);
        }
        self.acks.require(proof);
        if proof == Proof::None {
            self.accept_held_back(events);
        }
        if jobs.is_empty() && !self.acks.are_awaited() {
            return None;
        }
        let (mut commands, batch) = self.encoder.encode(jobs, stamp);
        let checks = self.acks.add_checks(&mut commands, has_info, backlog, stamp.at);
        (!commands.is_empty()).then_some((commands, Sent::Batch(batch, checks)))
    }

    pub fn fail_all(&mut self, fault: &Fault, lane: Lane) {
        let unacknowledged = self.acks.take(Moment::NEVER).map(|(job, _)| job);
        self.shared.fail(unacknowledged, fault, Reach::Answered, lane);
        for (_, sent) in self.in_flight.drain(..) {
            match sent {
                Sent::Batch(batch, _) => self.shared.fail(batch.jobs, fault, Reach::Unknown, lane),
                Sent::Query(reply) => drop(reply.send(Err(fault.clone()))),
            }
        }
    }
}

impl Drop for Session<'_> {
    fn drop(&mut self) {
        self.fail_all(&Fault::Rerouted, Lane::Library);
    }
}

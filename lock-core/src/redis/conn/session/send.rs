//! From the mailbox to the connection.

use std::sync::atomic::Ordering;
use std::task::{Context, Poll};

use futures_util::FutureExt;
use redis::Pipeline;

use super::{Activity, IDLE, Sent, Session};
use crate::redis::conn::acks::Need;
use crate::redis::conn::connection;
use crate::redis::conn::server::Knowledge;
use crate::redis::trust::pulse::Glance;
use crate::redis::wire::job::Job;
use crate::store::{Action, Events, Fault, Lane, Reach, Stamp};

/// Many small batches in flight keep the client and the server working at the same time.
const DEPTH: usize = 16;
const BATCH_JOBS: usize = 128;
/// Larger, to share a WAIT, yet within the argument limits of Lua and of hosted servers.
const ACKNOWLEDGED_BATCH_JOBS: usize = 512;
const MAX_BYTES_IN_FLIGHT: usize = 512 << 10;

impl Session<'_> {
    /// Whether another write may go before those in flight are answered.
    fn has_room(&self) -> bool {
        let depth = match (self.acks.waits(), self.acks.are_awaited()) {
            (false, _) => DEPTH,
            // Each batch ends in a WAIT, which blocks those behind it.
            (true, false) => 2,
            (true, true) => 1,
        };
        let weight = |(_, sent): &(_, Sent)| if let Sent::Batch(batch, ..) = sent { batch.weight } else { 0 };
        self.in_flight.len() < depth && self.in_flight.iter().map(weight).sum::<usize>() <= MAX_BYTES_IN_FLIGHT
    }

    /// Returns whether there may be more to send.
    pub(super) fn send_next(&mut self, events: &dyn Events, cx: &mut Context<'_>) -> bool {
        let mut inbox = self.mailbox.inbox();
        let waiting_for_acks = self.in_flight.is_empty() && self.acks.are_awaited();
        let has_room = self.has_room();
        if !has_room || inbox.is_empty() && !waiting_for_acks {
            inbox.listening = has_room;
            inbox.in_flight = self.has_work();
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
        let query = inbox.queries.pop_front();
        let most_jobs = if self.acks.waits() { ACKNOWLEDGED_BATCH_JOBS } else { BATCH_JOBS };
        let jobs = if query.is_none() { inbox.take_batch(most_jobs) } else { Vec::new() };
        let backlog = !inbox.is_empty();
        drop(inbox);
        let stamp = events.stamp();
        let sendable = match query {
            Some(query) => Some((connection::pipeline(query.commands), Sent::Query(query.reply, query.blocks_for))),
            None => self.prepare(jobs, backlog, events, stamp),
        };
        let Some((commands, sent)) = sendable else { return !self.server.is_retired() };
        if matches!(self.activity, Activity::AnsweredAt(time) if time + IDLE <= stamp.at) && !self.has_work() {
            self.activity = Activity::Waking;
        }
        self.log_in_again(cx);
        self.write(commands, sent, cx);
        true
    }

    /// Sends AUTH if the credentials have changed, before the old ones expire.
    fn log_in_again(&mut self, cx: &mut Context<'_>) {
        let logins = &self.shared.dialer.logins;
        let fetch = logins.last_fetch();
        if std::mem::replace(&mut self.fetch, fetch) != fetch
            && let Some(credentials) = logins.latest().filter(|latest| *latest != self.connection.credentials)
        {
            let username = Some(&credentials.username).filter(|username| !username.is_empty());
            let auth = redis::cmd("AUTH").arg(username).arg(&credentials.password).take();
            self.write(connection::pipeline([auth]), Sent::Login(credentials), cx);
        }
    }

    fn write(&mut self, commands: Pipeline, sent: Sent, cx: &mut Context<'_>) {
        let mut replies = self.connection.send(commands);
        if let Poll::Ready(early) = replies.poll_unpin(cx) {
            replies = std::future::ready(early).boxed();
            cx.waker().wake_by_ref();
        }
        self.in_flight.push_back((replies, sent));
    }

    fn prepare(
        &mut self,
        mut jobs: Vec<Job>,
        backlog: bool,
        events: &dyn Events,
        stamp: Stamp,
    ) -> Option<(Pipeline, Sent)> {
        // After the stamp, so that a replaced primary confirms nothing in the new generation.
        if self.server.is_retired() {
            self.shared.fail(jobs, &Fault::Rerouted, Reach::Unsent, Lane::Library);
            return None;
        }
        if self.shared.settings.restart_grace.is_some()
            && let Some(fault) = self.server.refusal()
        {
            let acquires: Vec<_> =
                jobs.extract_if(.., |job| matches!(job.request.action, Action::Acquire(_))).collect();
            self.shared.fail(acquires, &fault.at(&self.server.address), Reach::Unsent, self.lane);
        }
        let is_woken = self.encoder.listener.is_some();
        let may_confirm = jobs.iter().any(|job| job.is_likely_to_confirm(is_woken));
        let has_markers = jobs.iter().any(Job::writes_marker) || self.acks.are_awaited();
        let (mut commands, batch) = self.encoder.encode(jobs, stamp);

        let mut knowledge = self.server.knowledge();
        let Knowledge { health, trust, reliance, releases, record_key, lacks_wait, .. } = &mut *knowledge;
        let has_replicas = trust.replicas() > 0;
        if has_replicas {
            batch.jobs.iter().for_each(|job| releases.note(&job.request, stamp.at));
        }
        if may_confirm || has_markers || has_replicas && releases.need_pulses(stamp.at) {
            // After a rest, the pulse travels at the same time as this batch.
            reliance.demand(&self.server.pulse_wanted);
        }
        let glance_commands =
            may_confirm.then(|| Glance::ask(&mut commands, record_key.as_deref(), &health.telling_sections));
        let need = match self.shared.settings.replica_acks {
            Some(replicas @ 1..) => Need::Writes(replicas),
            None if has_markers && trust.has_replica() && !*lacks_wait => Need::Markers,
            _ => Need::Nothing,
        };
        let has_info = health.has_info;
        drop(knowledge);

        self.acks.require(need);
        if need == Need::Nothing {
            self.stop_waiting_for_acks(events, stamp);
        }
        if commands.is_empty() && !self.acks.are_awaited() {
            return None;
        }
        let checks = self.acks.add_checks(&mut commands, has_info, backlog, stamp.at);
        (!commands.is_empty()).then_some((commands, Sent::Batch(batch, glance_commands, checks)))
    }
}

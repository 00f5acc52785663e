//! From replies to answers: past the replicas where those are waited for, and then to the gate.

use std::sync::atomic::Ordering;
use std::task::{Context, Poll};

use futures_util::FutureExt;
use redis::{PushInfo, PushKind, Value};

use super::{Activity, Sent, Session};
use crate::redis::conn::acks::{Checks, Need};
use crate::redis::conn::gate::Answered;
use crate::redis::trust::info::Info;
use crate::redis::trust::pulse::Glance;
use crate::redis::wire::batch::Batch;
use crate::redis::wire::faults;
use crate::redis::wire::replies::{self, Next};
use crate::store::{Events, Fault, Moment, Reach, Stamp};

/// Every reply after such a one would be taken for that of another command.
fn is_message(reply: &Value) -> bool {
    matches!(reply, Value::Array(parts) if matches!(&parts[..], [Value::BulkString(kind), _, _] if kind == b"message"))
}

impl Session<'_> {
    pub(super) fn receive(&mut self, events: &dyn Events, cx: &mut Context<'_>) -> Result<(), Fault> {
        while let Some((replies, _)) = self.in_flight.front_mut()
            && let Poll::Ready(replies) = replies.poll_unpin(cx)
        {
            let replies = replies.map_err(|error| faults::from_client(&error))?;
            if replies.iter().any(is_message) {
                self.shared.mixes_messages_with_replies.store(true, Ordering::Relaxed);
                return Err(Fault::passing("the server sends messages as replies, so waiters will poll from now on"));
            }
            // The credentials have expired, and a new connection fetches others.
            if matches!(replies.first(), Some(Value::ServerError(error)) if error.code() == "NOAUTH") {
                return Err(Fault::Rerouted);
            }
            let now = events.stamp();
            match self.in_flight.pop_front() {
                Some((_, Sent::Batch(batch, glance_commands, checks))) => {
                    self.on_replies(batch, glance_commands, checks, replies, events, now)?;
                }
                Some((_, Sent::Query(reply, _))) => drop(reply.send(Ok(replies))),
                // Refused ones are tried again when they are next fetched. The old ones stay in force.
                Some((_, Sent::Login(credentials))) => {
                    if replies == [Value::Okay] {
                        self.connection.credentials = credentials;
                    }
                    continue;
                }
                None => {}
            }
            self.activity = Activity::AnsweredAt(now.at);
        }
        Ok(())
    }

    fn on_replies(
        &mut self,
        batch: Batch,
        glance_commands: Option<usize>,
        checks: Checks,
        mut replies: Vec<Value>,
        events: &dyn Events,
        now: Stamp,
    ) -> Result<(), Fault> {
        let wait_reply = checks.waits_for.and_then(|_| replies.pop());
        let info_reply = checks.looks.then(|| replies.pop()).flatten();
        let (replies, glance) = replies.split_at(replies.len().saturating_sub(glance_commands.unwrap_or(0)));
        let glance = glance_commands.map(|_| Glance::read(glance));
        let lane = self.lane;
        let read_only = replies.iter().find_map(|reply| match reply {
            Value::ServerError(error) if faults::is_read_only(error) => Some(faults::from_server(error)),
            _ => None,
        });
        if read_only.is_some() && matches!(self.activity, Activity::Waking) {
            self.shared.fail(batch.jobs, &Fault::Rerouted, Reach::Answered, lane);
            return Err(Fault::Rerouted);
        }
        replies::read(batch, replies, &mut self.encoder, &self.server.address, &mut |job, next| match next {
            Next::Answer(answer) => match (Answered { job, answer, glance, at: now.at }) {
                answered if checks.need.covers(&answered) => self.acks.hold_back(answered),
                answered => self.gate.push(answered, events, lane, now),
            },
            Next::Resend(redirect) => {
                if let Some(router) = self.server.router.upgrade() {
                    router.resend(job, redirect, lane);
                }
            }
        });
        read_only.map_or(Ok(()), Err)?;

        let Some(wanted) = checks.waits_for else { return Ok(()) };
        if checks.looks {
            for answered in self.acks.take_acknowledged(Info::read(info_reply.as_ref())?, wanted) {
                self.gate.push(answered, events, lane, now);
            }
        }
        self.on_wait_reply(wait_reply, checks.need, wanted, events, now);
        Ok(())
    }

    fn on_wait_reply(&mut self, reply: Option<Value>, need: Need, wanted: u32, events: &dyn Events, now: Stamp) {
        let is_refused = faults::is_refusal(reply.as_ref());
        let (fault, due_by) = match faults::read::<u32>(reply) {
            Ok(acks) if acks >= wanted => {
                self.acks.note_success();
                return self.stop_waiting_for_acks(events, now);
            }
            Ok(acks) => {
                self.acks.note_miss(self.server.knowledge().health.has_info, now.at);
                let cause =
                    format!("{acks} of {wanted} replicas acknowledged the write; restore them, or lower replica_acks");
                (Fault::passing(cause), now.at)
            }
            Err(_) if is_refused && need == Need::Markers => {
                self.server.note_lack_of_wait();
                return self.stop_waiting_for_acks(events, now);
            }
            Err(Fault::Lasting(cause)) => (
                Fault::lasting(format!("replica_acks needs WAIT; allow it, or drop that setting ({cause})")),
                Moment::NEVER,
            ),
            Err(fault) => (fault, Moment::NEVER),
        };
        let jobs = self.acks.take(due_by).map(|answered| answered.job);
        self.shared.fail(jobs, &fault.at(&self.server.address), Reach::Answered, self.lane);
    }

    pub(super) fn stop_waiting_for_acks(&mut self, events: &dyn Events, now: Stamp) {
        for answered in self.acks.take(Moment::NEVER) {
            self.gate.push(answered, events, self.lane, now);
        }
    }

    pub(super) fn on_push(&self, push: &PushInfo, events: &dyn Events) {
        if let (PushKind::Message, [_, Value::BulkString(message)]) = (&push.kind, &push.data[..])
            && let Ok(message) = str::from_utf8(message)
            && let Some((key, wake_up)) = self.shared.layout.wake_up(message)
        {
            events.wake_up(key.into(), wake_up, self.lane);
        }
    }
}

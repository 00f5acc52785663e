//! One connection's life: it sends whatever has gathered, and hands the replies back.

mod receive;
mod send;

use std::collections::VecDeque;
use std::sync::atomic::Ordering;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use redis::{RedisResult, Value};
use tokio::sync::oneshot;

use super::acks::{Acks, Checks};
use super::connection::Connection;
use super::gate::{Gate, TwoPrimaries};
use super::logins::Fetch;
use super::mailbox::Mailbox;
use super::server::Server;
use super::shared::Shared;
use crate::redis::config::Credentials;
use crate::redis::trust::info::Info;
use crate::redis::trust::shards;
use crate::redis::wire::batch::{Batch, Encoder, SetNx};
use crate::store::{BEAT, Events, Fault, Lane, Moment, Reach};

/// A connection that has had no work for this long may have been closed for that, or outlived its primary.
const IDLE: Duration = Duration::from_secs(1);
/// A server looks at the timeouts of WAITs only ten times a second.
const WAIT_OVERRUN: Duration = Duration::from_millis(200);
const SUSPICIOUS_SILENCE: Duration = Duration::from_millis(200);

enum Sent {
    /// The jobs, so many commands for the glance if there is one, and the checks.
    Batch(Batch, Option<usize>, Checks),
    /// With how long it may block.
    Query(oneshot::Sender<Result<Vec<Value>, Fault>>, Duration),
    Login(Credentials),
}

/// How lately the connection has been seen to work.
#[derive(Clone, Copy)]
enum Activity {
    AnsweredAt(Moment),
    /// It has been idle, and what has been sent since has yet to be answered.
    Waking,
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
    gate: Gate,
    activity: Activity,
    /// That of the latest credentials that it has considered.
    fetch: Fetch,
    /// It has just let other tasks run, and must now send.
    yielded: bool,
    /// The beat at which bytes last came from the server, or were first owed.
    heard_at: u32,
}

impl<'a> Session<'a> {
    pub async fn open(server: &'a Server, mailbox: &'a Mailbox, lane: Lane) -> Result<Self, Fault> {
        let shared = &*server.shared;
        let Shared { settings, layout, platform, dialer, .. } = shared;
        let dialled_at = platform.now();
        let fetch = dialer.logins.last_fetch();
        let mut connection = dialer.dial(&server.address, &settings.login, settings.database).await?;
        // Each connection has a channel of its own, so that a wake-up arrives on the
        // runtime that is waiting for it. Revocations come to the locker's channel, which all
        // connections hear, since the one that won a hold may be the only one that is open.
        let lockers_channel = [&*layout.channels, &layout.id].concat();
        let listener = shared.next_listener();
        let channels = [&*format!("{lockers_channel}{listener}"), &lockers_channel];
        let channels = if shared.mixes_messages_with_replies.load(Ordering::Relaxed) { &[][..] } else { &channels };

        let asked_at = platform.now();
        let questions =
            [redis::cmd("INFO")].into_iter().chain(shards::probe(layout).filter(|_| !dialer.has_connected()));
        let (replies, listens) = dialer.in_time(connection.query_and_subscribe(questions, channels)).await?;
        let info = Info::read(replies.first())?;
        server.greet(info, dialled_at, asked_at)?;
        if info.is_kvrocks() && listens {
            shared.mixes_messages_with_replies.store(true, Ordering::Relaxed);
            return Box::pin(Self::open(server, mailbox, lane)).await;
        }
        let set_nx = if info.is_kvrocks() { SetNx::OverwritesOtherTypes } else { SetNx::Sound };
        shards::check(replies.get(1), layout)?;
        dialer.note_success();
        Ok(Self {
            server,
            shared,
            mailbox,
            lane,
            connection,
            encoder: Encoder::new(layout, listens.then_some(listener), set_nx),
            in_flight: VecDeque::new(),
            acks: Acks::new(),
            gate: Gate::default(),
            activity: Activity::AnsweredAt(platform.now()),
            fetch,
            yielded: false,
            heard_at: 0,
        })
    }

    /// Ready when the connection is broken: with `Rerouted` if it was idle, which is no sign of trouble.
    pub fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Fault> {
        let Some(events) = self.shared.events.upgrade() else { return Poll::Pending };
        match self.work(&*events, cx) {
            Ok(()) => Poll::Pending,
            Err(_) if self.was_idle() => Poll::Ready(Fault::Rerouted),
            Err(fault) => Poll::Ready(fault),
        }
    }

    fn was_idle(&self) -> bool {
        match self.activity {
            Activity::AnsweredAt(time) => !self.has_work() && time + IDLE <= self.shared.platform.now(),
            Activity::Waking => true,
        }
    }

    fn has_work(&self) -> bool {
        !self.in_flight.is_empty() || !self.gate.is_empty() || self.acks.are_awaited()
    }

    fn work(&mut self, events: &dyn Events, cx: &mut Context<'_>) -> Result<(), Fault> {
        let closed = self.connection.io.poll_unpin(cx).is_ready();
        if closed && !self.was_idle() {
            // Before any reply that came with the end is handed on.
            events.doubt();
        }
        let beat = self.mailbox.beats.load(Ordering::Relaxed);
        self.receive(events, cx)?;
        if closed {
            return Err(Fault::passing("the connection was closed"));
        }
        self.gate.open(self.server, events, self.lane, cx.waker()).map_err(|TwoPrimaries| {
            self.server.suspect_connections();
            Fault::passing("the address has led to two different primaries")
        })?;
        // After the replies, so that a wake-up finds the request that it answers.
        while let Some(Ok(push)) = self.connection.pushes.as_mut().map(|pushes| pushes.try_recv()) {
            self.on_push(&push, events);
        }
        if self.connection.take_new_bytes() || self.in_flight.is_empty() {
            self.heard_at = beat;
        } else if self.heard_at != beat {
            self.check_silence(BEAT * beat.wrapping_sub(self.heard_at))?;
        }
        while self.send_next(events, cx) {}
        Ok(())
    }

    fn check_silence(&self, silence: Duration) -> Result<(), Fault> {
        let blocks_for = match self.in_flight.front() {
            Some((_, Sent::Query(_, blocks_for))) => *blocks_for,
            _ => self.acks.blocks_for(),
        };
        let expected = if blocks_for.is_zero() { blocks_for } else { blocks_for + WAIT_OVERRUN };
        let timeout = self.shared.settings.timeout.max(expected);
        if silence > timeout {
            let cause = format!("the server has not answered for {timeout:?}; if it is only slow, raise timeout");
            return Err(Fault::passing(cause));
        }
        if silence > expected.max(SUSPICIOUS_SILENCE) + self.server.knowledge().trust.round_trip() {
            // A new connection is tried at once where that can leave no stray behind.
            let has_only_queries = self.in_flight.iter().all(|(_, sent)| matches!(sent, Sent::Query(..)));
            if matches!(self.activity, Activity::Waking) && has_only_queries {
                return Err(Fault::Rerouted);
            }
            self.server.fell_silent.notify_waiters();
        }
        Ok(())
    }

    pub fn fail_all(&mut self, fault: &Fault, lane: Lane) {
        let unacknowledged = self.acks.take(Moment::NEVER).map(|answered| answered.job);
        self.shared.fail(self.gate.take_all().chain(unacknowledged), fault, Reach::Answered, lane);
        for (_, sent) in self.in_flight.drain(..) {
            match sent {
                Sent::Batch(batch, ..) => self.shared.fail(batch.jobs, fault, Reach::Unknown, lane),
                Sent::Query(reply, _) => drop(reply.send(Err(fault.clone()))),
                Sent::Login(_) => {}
            }
        }
    }
}

impl Drop for Session<'_> {
    fn drop(&mut self) {
        self.fail_all(&Fault::Rerouted, Lane::Library);
    }
}

//! The task that sends one primary its pulses, for as long as anything relies on them.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use futures_util::future::{Either, select};
use redis::{Cmd, Value};

use super::node::Node;
use super::server::{Knowledge, Server};
use crate::redis::config::Deployment;
use crate::redis::trust::health::Health;
use crate::redis::trust::info::Info;
use crate::redis::trust::pulse::{self, Claim, Pulse, Stored};
use crate::redis::trust::rule::{FRESH, Holds};
use crate::redis::wire::faults;
use crate::redis::wire::layout::Layout;
use crate::store::{Fault, Moment, ServerNews};

/// A third of [`FRESH`], so that there is time to ask the authority, and for one pulse to fail.
const PERIOD: Duration = Duration::from_millis(500);
/// The period once half of the freshness has gone.
const HURRIED_PERIOD: Duration = Duration::from_millis(100);
const SHORTEST_PERIOD: Duration = Duration::from_millis(5);
/// A WAIT holds up the renewals behind it, so it is short, and after a miss there is none for a while.
const QUICK_WAIT: Duration = Duration::from_millis(50);
const PAUSE_AFTER_MISS: Duration = Duration::from_secs(5);
/// For a distant replica, when the authority does not answer either.
const PATIENT_WAIT: Duration = Duration::from_millis(400);
const EVICTION_WARNING_PERIOD: Duration = Duration::from_mins(1);

pub(super) struct Monitor {
    node: Arc<Node>,
    /// When the latest pulse that the server answered was sent.
    last_sent_at: Option<Moment>,
    missed_at: Option<Moment>,
    evictions: Option<u64>,
    warned_at: Option<Moment>,
}

/// A WAIT for this many replicas, and for this long.
type Wait = (u32, Duration);

impl Monitor {
    pub async fn run(node: Arc<Node>) {
        let mut monitor = Self { node, last_sent_at: None, missed_at: None, evictions: None, warned_at: None };
        let server = monitor.node.server.clone();
        while !server.is_retired() && server.shared.events.strong_count() > 0 {
            if std::mem::take(&mut server.knowledge().has_stale_connection) {
                monitor.node.replace_connections();
            }
            server.shared.refresh_credentials();
            let sent_at = server.shared.platform.now();
            let result = match monitor.pulse(sent_at).await {
                Ok(()) => monitor.ask_authority().await,
                failed => failed,
            };
            server.update(|knowledge, _| {
                knowledge.fault = result.err().filter(|fault| !matches!(fault, Fault::Rerouted));
                Holds::Stand
            });
            pause(&server, sent_at).await;
        }
        monitor.node.close_links();
        server.repeat_releases();
        server.update(|knowledge, _| {
            knowledge.reliance.end();
            Holds::InDoubt
        });
    }

    fn choose_wait(&self, knowledge: &Knowledge, now: Moment) -> Option<Wait> {
        let replicas = Some(knowledge.trust.acks_wanted()).filter(|replicas| *replicas > 0)?;
        let was_stale = self.last_sent_at.is_some_and(|sent_at| is_half_stale(knowledge, sent_at));
        match self.missed_at {
            Some(_) if was_stale => Some((replicas, PATIENT_WAIT)),
            Some(missed_at) if now < missed_at + PAUSE_AFTER_MISS => None,
            _ => Some((replicas, QUICK_WAIT)),
        }
    }

    async fn pulse(&mut self, sent_at: Moment) -> Result<(), Fault> {
        let server = self.node.server.clone();
        let shared = &server.shared;
        let (script, wait) = {
            let mut knowledge = server.knowledge();
            knowledge.reliance.begin_pulse();
            let script =
                knowledge.record_key.as_ref().map(|key| pulse::script(key, knowledge.trust.amendment().as_ref()));
            let wait = self.choose_wait(&knowledge, sent_at).filter(|_| script.is_some());
            (script, wait)
        };
        let has_script = script.is_some();
        let mut commands = Vec::from_iter(script);
        commands.extend(wait.map(|(replicas, time)| redis::cmd("WAIT").arg(replicas).arg(time.as_millis()).take()));
        // After the WAIT, to show a replica that has attached during it.
        commands.push(redis::cmd("INFO"));
        commands.extend(shared.layout.clustered.then(|| redis::cmd("CLUSTER").arg("NODES").take()));
        let mut replies = self.query(commands, wait.map(|(_, time)| time).unwrap_or_default()).await?;

        let claim = shared.layout.clustered.then(|| read_claim(replies.pop(), &shared.layout)).transpose()?;
        let info = replies.pop();
        let acks = wait.map_or(0, |(wanted, _)| self.count_acks(replies.pop(), wanted, sent_at));
        let info = Info::read(info.as_ref())?;
        let health = Health::of(info, &shared.settings.deployment, shared.platform.now()).inspect_err(|_| {
            // It was demoted under an open connection. New ones learn why.
            server.set_down();
            self.node.replace_connections();
        })?;
        self.warn_of_evictions(info.evictions(), sent_at);
        if let Some(claim) = &claim {
            let record_key = claim.record_slot().map(|slot| shared.layout.reign_key(slot));
            if std::mem::replace(&mut server.knowledge().record_key, record_key.clone()) != record_key {
                server.pulse_wanted.notify_one();
                return Err(Fault::Rerouted);
            }
        }
        let stored = if has_script { Stored::read(replies.pop())? } else { Stored::default() };
        self.last_sent_at = Some(sent_at);
        let before = server.knowledge().trust.subject();
        if before.is_some_and(|before| before.primary != info.primary()) {
            self.node.replace_connections();
            server.repeat_releases();
        }
        server.set_up();
        server.update(|knowledge, now| {
            knowledge.health = health;
            let by_slots = claim.as_ref().map(|claim| knowledge.reliance.keep_to(&claim.slots));
            let by_reign = knowledge.trust.on_pulse(Pulse::new(sent_at, stored, info, claim, acks), now);
            knowledge.releases.trim(knowledge.trust.proved_at(), knowledge.trust.acknowledged_at());
            if by_slots == Some(Holds::InDoubt) { Holds::InDoubt } else { by_reign }
        });
        Ok(())
    }

    /// A plain URL may have moved on from a server that falls silent meanwhile.
    async fn query(&self, commands: Vec<Cmd>, blocks_for: Duration) -> Result<Vec<Value>, Fault> {
        let server = &self.node.server;
        let replies = self.node.blocking_query(commands, blocks_for);
        if server.shared.settings.deployment != Deployment::Standalone {
            return replies.await;
        }
        let platform = &server.shared.platform;
        let look_elsewhere = async {
            loop {
                server.fell_silent.notified().await;
                // A look that began before the move hangs too.
                let next_look_at = platform.now() + server.redial_period();
                select(pin!(self.follow_url()), platform.sleep_until(next_look_at)).await;
                platform.sleep_until(next_look_at).await;
            }
        };
        select(pin!(replies), pin!(look_elsewhere)).await.factor_first().0
    }

    fn count_acks(&mut self, reply: Option<Value>, wanted: u32, sent_at: Moment) -> u32 {
        let server = &self.node.server;
        if faults::is_refusal(reply.as_ref()) {
            server.note_lack_of_wait();
        } else {
            server.knowledge().lacks_wait = false;
        }
        let acks = faults::read(reply).unwrap_or(0);
        self.missed_at = (acks < wanted).then_some(sent_at);
        acks
    }

    fn warn_of_evictions(&mut self, evictions: Option<u64>, now: Moment) {
        let before = std::mem::replace(&mut self.evictions, evictions);
        let is_due = self.warned_at.is_none_or(|warned_at| warned_at + EVICTION_WARNING_PERIOD <= now);
        if before.is_some() && before < evictions && is_due {
            self.warned_at = Some(now);
            self.node.server.shared.report(&self.node.server.address, ServerNews::Evicting);
        }
    }

    /// The answer of Sentinels or a cluster comes to [`Server::hear`].
    async fn ask_authority(&self) -> Result<(), Fault> {
        let server = &self.node.server;
        let shared = &server.shared;
        if !server.knowledge().trust.needs_word() {
            return Ok(());
        }
        if shared.settings.deployment != Deployment::Standalone {
            server.router.upgrade().inspect(|router| router.ask_authority());
            return Ok(());
        }
        self.follow_url().await
    }

    /// Sees where a new connection leads.
    async fn follow_url(&self) -> Result<(), Fault> {
        let server = &self.node.server;
        let shared = &server.shared;
        let dialled_at = shared.platform.now();
        let mut connection = shared.dialer.dial_again(&server.address, &shared.settings.login).await?;
        let asked_at = shared.platform.now();
        let replies = shared.dialer.in_time(connection.query([redis::cmd("INFO")])).await?;
        let info = Info::read(replies.first())?;
        server.greet(info, dialled_at, asked_at)?;
        let subject = server.knowledge().trust.subject();
        if subject.is_some_and(|subject| subject.primary != info.primary()) {
            shared.report(&server.address, ServerNews::Replaced);
            self.node.replace_connections();
            server.pulse_wanted.notify_one();
        }
        Ok(())
    }
}

fn read_claim(reply: Option<Value>, layout: &Layout) -> Result<Claim, Fault> {
    Claim::parse(&faults::read::<String>(reply)?, layout.only_slot()).ok_or_else(faults::unexpected_reply)
}

fn is_half_stale(knowledge: &Knowledge, now: Moment) -> bool {
    knowledge.trust.proved_at().is_none_or(|proved_at| proved_at + FRESH / 2 < now)
}

/// Ends when the next pulse is due.
async fn pause(server: &Server, sent_at: Moment) {
    let platform = &*server.shared.platform;
    platform.sleep_until(sent_at + SHORTEST_PERIOD).await;
    let mut wanted = pin!(server.pulse_wanted.notified());
    let mut due = sent_at + HURRIED_PERIOD;
    loop {
        if let Either::Left(_) = select(&mut wanted, platform.sleep_until(due)).await {
            return;
        }
        let now = platform.now();
        let knowledge = server.knowledge();
        if knowledge.trust.has_news() && knowledge.fault.is_none() {
            return;
        }
        if sent_at + PERIOD <= now || is_half_stale(&knowledge, now) || server.is_down() {
            break;
        }
        due = sent_at + PERIOD;
    }
    if may_rest(server) {
        // It may have been put right by the time of the next call.
        server.knowledge().fault = None;
        wanted.await;
    }
}

fn may_rest(server: &Server) -> bool {
    let knowledge = server.knowledge();
    let has_work = server.is_down()
        || knowledge.releases.need_pulses(server.shared.platform.now())
        || knowledge.trust.awaits_slots() && knowledge.fault.is_none();
    let Some(slots) = knowledge.reliance.slots_if_quiet().filter(|_| !has_work) else { return false };
    drop(knowledge);
    let is_here = |key: &str| slots.contains(server.shared.layout.slot(key).into());
    let is_held = !slots.is_clear() && server.shared.events.upgrade().is_some_and(|events| events.may_hold(&is_here));
    !is_held && server.knowledge().reliance.rest()
}

impl Server {
    /// Waits out a young reign. If no pulse can be proved, that is for calls to report.
    pub async fn wait_until_ready(&self) {
        let platform = &*self.shared.platform;
        let gives_up_at = platform.now() + self.shared.settings.timeout * 2;
        let mut ready_at = Moment::NEVER;
        let mut timer = None;
        poll_fn(|cx| {
            let mut knowledge = self.knowledge();
            // While a server evicts, one reign follows another.
            ready_at = ready_at.min(knowledge.trust.ready_at().unwrap_or(Moment::NEVER));
            let due = if ready_at == Moment::NEVER { gives_up_at } else { ready_at };
            if due <= platform.now() || knowledge.fault.is_some() || self.is_retired() {
                return Poll::Ready(());
            }
            knowledge.reliance.demand(&self.pulse_wanted);
            knowledge.reliance.wake_on_change(cx.waker());
            drop(knowledge);
            timer.insert(platform.sleep_until(due)).as_mut().poll(cx)
        })
        .await;
    }
}

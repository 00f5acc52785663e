//! Reading a batch's replies: an answer for each job, or a reason to send it again.

use std::ops::Range;
use std::time::Duration;

use redis::{ServerError, Value};

use super::batch::{Batch, Encoder, Shape};
use super::job::{Form, Job};
use super::script::Scripts;
use super::{faults, layout};
use crate::redis::config::Address;
use crate::store::{
    Acquire, Action, Answer, Confirmation, Granted, IfBusy, Novelty, QUEUE_LIFE, Reach, Stamp, TURN_CALLS,
};

const MAX_TOKEN: i64 = 1 << 53;
/// Enough for a split batch, a redirection or two and a forgotten script.
const MAX_RESENDS: u8 = 8;

/// Where a cluster says a key is.
pub(crate) struct Redirect {
    pub kind: RedirectKind,
    pub sender: Address,
    pub target: Address,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum RedirectKind {
    Moved,
    Ask,
}

impl Redirect {
    pub fn from_error(error: &ServerError, server: &Address) -> Option<Self> {
        let kind = match error.code() {
            "MOVED" => RedirectKind::Moved,
            "ASK" => RedirectKind::Ask,
            _ => return None,
        };
        let (host, port) = error.details()?.split_once(' ')?.1.rsplit_once(':')?;
        Some(Self { kind, sender: server.clone(), target: Address::announced(host, port, server)? })
    }
}

pub(crate) enum Next {
    Answer(Answer),
    Resend(Option<Redirect>),
}

pub(crate) fn read(
    batch: Batch,
    mut replies: &[Value],
    encoder: &mut Encoder<'_>,
    server: &Address,
    then: &mut dyn FnMut(Job, Next),
) {
    let mut reader = Reader { encoder, server, stamp: batch.stamp };
    let mut jobs = batch.jobs.into_iter().peekable();
    for (shape, count) in batch.runs {
        let asking = jobs.peek().is_some_and(|job| job.form == Form::Asking);
        let ahead = if shape == Shape::Sets { count } else { usize::from(asking) };
        let sets = replies.get(..ahead).unwrap_or_default();
        let reply = replies.get(ahead).unwrap_or(&Value::Nil);
        replies = replies.get(ahead + 1..).unwrap_or_default();
        for (index, mut job) in jobs.by_ref().take(count).enumerate() {
            let next = match (shape, reply) {
                (Shape::Sets, _) => reader.set(&mut job, sets.get(index), reply),
                (_, Value::ServerError(error)) => Some(reader.error(&mut job, error, count)),
                (Shape::Permits, _) => reader.permit(&job, index as i64, reply).map(Next::Answer),
                (Shape::Acquire, _) => reader.acquire(&job, reply).map(Next::Answer),
                _ => reader.hold(&job, shape, index, reply).map(Next::Answer),
            };
            then(
                job,
                next.unwrap_or_else(|| {
                    Next::Answer(Answer::Failed(faults::unexpected_reply().at(server), Reach::Answered))
                }),
            );
        }
    }
}

fn tokens(first: i64, count: i64) -> Option<Range<i64>> {
    ((1..MAX_TOKEN).contains(&first) && (1..=TURN_CALLS as i64).contains(&count)).then(|| first..first + count)
}

struct Reader<'a, 'b> {
    encoder: &'a mut Encoder<'b>,
    server: &'a Address,
    stamp: Stamp,
}

impl Reader<'_, '_> {
    fn granted(&self, acquire: &Acquire, tokens: Range<i64>, recorded_token: i64) -> Granted {
        Granted::new(Confirmation::of_lease(self.stamp, acquire.lease), tokens, recorded_token)
    }

    fn set(&mut self, job: &mut Job, set: Option<&Value>, reserved: &Value) -> Option<Next> {
        let Action::Acquire(acquire) = job.request.action else { return None };
        job.form = Form::Alone;
        Some(match (set?, reserved.as_sequence()) {
            (Value::Okay, Some(&[Value::Int(first), Value::Int(count)])) => {
                let tokens = tokens(first, count.min(acquire.tokens as i64))?;
                Next::Answer(Answer::Granted(self.granted(&acquire, tokens, 0)))
            }
            // The key is ours but has no token. The script recognises its owner and gives it one.
            (Value::Okay, _) => {
                job.reach = Reach::Answered;
                self.encoder.scripts = Scripts::default();
                Next::Resend(None)
            }
            (Value::Nil, _) if acquire.if_busy == IfBusy::Queue => Next::Resend(None),
            (Value::Nil, _) => Next::Answer(Answer::Busy { queued: false, retry_in: Duration::ZERO }),
            (Value::ServerError(error), _) => self.error(job, error, 1),
            _ => return None,
        })
    }

    fn acquire(&mut self, job: &Job, reply: &Value) -> Option<Answer> {
        let Action::Acquire(acquire) = &job.request.action else { return None };
        let key = &job.request.key;
        Some(match *reply.as_sequence()? {
            [Value::Int(0), Value::Int(first), Value::Int(count), Value::Int(kind)] => {
                if acquire.round == 0 {
                    self.encoder.note_free(key);
                }
                let granted = self.granted(acquire, tokens(first, count)?, if count == 1 { first } else { 0 });
                let novelty = *[Novelty::New, Novelty::Repeat, Novelty::SameToken].get(usize::try_from(kind).ok()?)?;
                Answer::Granted(Granted { novelty, ..granted })
            }
            [Value::Int(code @ (1 | 2)), Value::Int(expires_in)] => {
                self.encoder.note_taken(key);
                let queued = code == 1 && acquire.if_busy == IfBusy::Queue;
                let pause = poll_pause(queued && self.encoder.listener.is_some(), acquire.round);
                let expiry =
                    u64::try_from(expires_in).map_or(Duration::MAX, |millis| Duration::from_millis(millis + 2));
                Answer::Busy { queued, retry_in: pause.min(expiry) }
            }
            [Value::Int(3), Value::BulkString(ref marker)] => Answer::Done(layout::stored_in(marker)),
            [Value::Int(4), Value::Int(theirs)] => Answer::OtherPermits(theirs.try_into().ok()?),
            [Value::Int(5)] => Answer::Revoked,
            _ => return None,
        })
    }

    fn permit(&self, job: &Job, index: i64, reply: &Value) -> Option<Answer> {
        let [Value::Int(granted), Value::Int(first), Value::Int(each)] = *reply.as_sequence()? else { return None };
        if granted <= index {
            return Some(Answer::Busy { queued: false, retry_in: Duration::ZERO });
        }
        let tokens = tokens(first.checked_add(index.checked_mul(each)?)?, each)?;
        let Action::Acquire(acquire) = &job.request.action else { return None };
        let recorded_token = if acquire.tokens == 1 { tokens.start } else { 0 };
        Some(Answer::Granted(self.granted(acquire, tokens, recorded_token)))
    }

    /// The answer to a release or a renewal, whose replies list only the exceptions.
    fn hold(&self, job: &Job, shape: Shape, index: usize, reply: &Value) -> Option<Answer> {
        let position = Value::Int(index as i64 + 1);
        let gone = match (shape, reply) {
            (Shape::Renewals, Value::Array(refused)) => {
                let Action::Renew(renew) = job.request.action else { return None };
                return Some(match refused.chunks(2).find(|pair| pair.first() == Some(&position)) {
                    None => Answer::Renewed(Confirmation::of_lease(self.stamp, renew.lease_from(self.stamp.at))),
                    Some([_, Value::Int(1)]) => Answer::Revoked,
                    Some(_) => Answer::Gone,
                });
            }
            (Shape::Releases, Value::Int(0)) => false,
            (Shape::Releases, Value::Array(not_held)) => not_held.contains(&position),
            (Shape::Finish, Value::Int(held)) => *held == 0,
            _ => return None,
        };
        Some(if gone && job.reach == Reach::Unsent { Answer::Gone } else { Answer::Released })
    }

    /// `sharers` is how many jobs the failed command was for.
    fn error(&mut self, job: &mut Job, error: &ServerError, sharers: usize) -> Next {
        let redirect = Redirect::from_error(error, self.server).filter(|_| self.encoder.layout.clustered);
        match redirect.as_ref().map(|redirect| redirect.kind) {
            _ if job.resends >= MAX_RESENDS => {}
            Some(RedirectKind::Moved) => return Next::Resend(redirect),
            // Redis 6.2 says ASK if any of a command's keys has moved, so it holds only for one.
            Some(RedirectKind::Ask) if sharers == 1 => return Next::Resend(redirect),
            _ if error.code() == "NOSCRIPT" => {
                self.encoder.scripts = Scripts::default();
                return Next::Resend(None);
            }
            // One bad key, or one that has migrated, must not fail the others.
            _ if sharers > 1 && !faults::is_server_wide(error) => {
                job.form = Form::Alone;
                if redirect.is_none() && error.code() != "TRYAGAIN" {
                    job.reach = Reach::Answered;
                }
                return Next::Resend(None);
            }
            _ => {}
        }
        Next::Answer(Answer::Failed(faults::from_server(error).at(self.server), Reach::Answered))
    }
}

/// When to ask again for a busy key: just often enough to stay in the queue if a wake-up
/// will come, else soon and then less often.
fn poll_pause(will_be_woken: bool, round: u32) -> Duration {
    let typical = if will_be_woken { QUEUE_LIFE * 2 / 5 } else { Duration::from_millis(2 << round.min(6)) };
    typical * fastrand::u32(85..=115) / 100
}

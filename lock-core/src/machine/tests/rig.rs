//! One key's state, with all that comes out of it kept for a test to look at.

use std::collections::VecDeque;
use std::num::NonZeroU64;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Poll, Wake, Waker};
use std::time::Duration;

use crate::machine::{
    Admission, Effects, Ending, Found, HoldNews, Ids, KeyState, LeaseState, Patience, Refusal, Seat, Site, Step,
    WaitState, WatcherId,
};
use crate::store::{
    Acquire, Action, Answer, Confirmation, Fault, Generation, Granted, HashedKey, Length, Mode, Moment, Owner, Reach,
    Renew, Request, Stamp, Terms, WakeUp,
};

pub const WATCHER: WatcherId = WatcherId(NonZeroU64::MIN);

pub fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

pub fn at(millis: u64) -> Moment {
    Moment(0) + ms(millis)
}

/// With a ttl of 30 s, as by default.
pub fn terms(mode: Mode) -> Terms {
    Terms { mode, ..Terms::default() }
}

pub fn exclusive() -> Terms {
    terms(Mode::Exclusive)
}

pub fn with_ttl(millis: u64) -> Terms {
    Terms { ttl: Length::new(ms(millis)), ..exclusive() }
}

pub fn once() -> Terms {
    Terms { once: Some(Length::new(ms(60_000))), ..exclusive() }
}

pub fn failed(reach: Reach) -> Answer {
    Answer::Failed(Fault::passing("cut"), reach)
}

pub fn queued() -> Answer {
    Answer::Busy { queued: true, retry_in: ms(300) }
}

pub fn busy() -> Answer {
    Answer::Busy { queued: false, retry_in: ms(300) }
}

#[derive(Default)]
struct Woken(AtomicBool);

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Ordering::SeqCst);
    }
}

pub struct Call {
    pub seat: Arc<Seat>,
    woken: Arc<Woken>,
    waker: Waker,
}

impl Call {
    /// Since it was last asked.
    pub fn was_woken(&self) -> bool {
        self.woken.0.swap(false, Ordering::SeqCst)
    }

    pub fn poll(&self) -> WaitState {
        self.was_woken();
        self.seat.poll_wait(&self.waker)
    }

    pub fn is_waiting(&self) -> bool {
        matches!(self.poll(), WaitState::Queued | WaitState::AwaitingFirstAnswer)
    }

    #[track_caller]
    pub fn token(&self) -> i64 {
        match self.poll() {
            WaitState::Granted(token) => token,
            other => panic!("not granted: {other:?}"),
        }
    }

    #[track_caller]
    pub fn refusal(&self) -> Refusal {
        match self.poll() {
            WaitState::Refused(refusal) => refusal,
            other => panic!("not refused: {other:?}"),
        }
    }

    pub fn lease_state(&self, now: Stamp) -> LeaseState {
        self.was_woken();
        self.seat.lease_state(now, Some((WATCHER, &self.waker)))
    }

    pub fn released(&self) -> Poll<Found> {
        self.was_woken();
        self.seat.poll_released(&self.waker)
    }
}

#[derive(Debug)]
pub struct Sent {
    pub request: Request,
    pub stamp: Stamp,
}

impl Sent {
    pub fn owner(&self) -> Owner {
        self.request.owner
    }

    #[track_caller]
    pub fn acquire(&self) -> Acquire {
        let Action::Acquire(acquire) = self.request.action else { panic!("no acquire: {self:?}") };
        acquire
    }

    #[track_caller]
    pub fn renew(&self) -> Renew {
        let Action::Renew(renew) = self.request.action else { panic!("no renewal: {self:?}") };
        renew
    }

    pub fn is_release(&self) -> bool {
        matches!(self.request.action, Action::Release { .. })
    }
}

pub struct Rig {
    pub key: KeyState,
    pub now: Stamp,
    pub admission: Admission,
    pub timer: Moment,
    pub sent: VecDeque<Sent>,
    pub news: Vec<HoldNews>,
    ids: Ids,
    next_token: i64,
}

impl Rig {
    pub fn new() -> Self {
        Self {
            key: KeyState::new(HashedKey { hash: 0, text: "k".into() }),
            now: Stamp { at: at(0), generation: Generation(0) },
            admission: Admission::Open { max_waiters: 10_000 },
            timer: Moment::NEVER,
            sent: VecDeque::new(),
            news: Vec::new(),
            ids: Ids::new(0, 1),
            next_token: 100,
        }
    }

    pub fn apply<R>(&mut self, event: impl FnOnce(&mut KeyState, &mut Step<'_>) -> R) -> R {
        let mut effects = Effects::default();
        let Stamp { at: now, generation } = self.now;
        let mut step = Step { now, generation, admission: self.admission, ids: &mut self.ids, effects: &mut effects };
        let result = event(&mut self.key, &mut step);
        self.timer = self.key.advance(&mut step);
        assert!(now < self.timer, "something is due and was not done");
        self.sent.extend(effects.requests.into_iter().map(|request| Sent { request, stamp: self.now }));
        self.news.extend(effects.notices.into_iter().map(|notice| notice.news));
        effects.wakers.into_iter().for_each(Waker::wake);
        result
    }

    /// Moves the clock, stopping only where the machine has set its timer.
    pub fn run_until(&mut self, millis: u64) {
        while self.timer <= at(millis) {
            self.now.at = self.timer;
            self.apply(|_, _| {});
        }
        self.now.at = at(millis);
    }

    pub fn break_connection(&mut self) {
        self.now.generation.0 += 1;
        self.apply(|key, _| key.ask_again());
    }

    fn join(&mut self, terms: Terms, patience: Patience) -> Call {
        let seat = self.apply(|key, step| {
            let seat = key.new_seat(terms, Site { function: "", template: "" }, patience, step);
            key.join(&seat, step);
            seat
        });
        let woken = Arc::new(Woken::default());
        Call { seat, waker: woken.clone().into(), woken }
    }

    pub fn call(&mut self, terms: Terms) -> Call {
        self.join(terms, Patience::Waiting)
    }

    pub fn try_once(&mut self, terms: Terms) -> Call {
        self.join(terms, Patience::OneAttempt)
    }

    pub fn calls<const N: usize>(&mut self, terms: Terms) -> [Call; N] {
        std::array::from_fn(|_| self.call(terms))
    }

    /// A call that has gone in, with a grant of its own.
    #[track_caller]
    pub fn holder(&mut self, terms: Terms) -> (Call, Owner) {
        let call = self.call(terms);
        let owner = self.grant();
        call.token();
        (call, owner)
    }

    /// Calls that were all waiting when a bid was sent, which has now been granted.
    #[track_caller]
    pub fn turn<const N: usize>(&mut self, terms: Terms) -> ([Call; N], Owner) {
        let calls = self.calls(terms);
        let owner = self.answer(queued()).owner();
        self.wake_up(owner, 0);
        calls[0].poll();
        self.grant();
        (calls, owner)
    }

    pub fn time_out(&mut self, call: &Call) {
        self.apply(|key, _| key.stop_waiting(&call.seat));
    }

    pub fn end(&mut self, call: &Call, ending: &Ending) {
        self.apply(|key, step| key.leave(&call.seat, ending, step));
    }

    pub fn leave(&mut self, call: &Call) {
        self.end(call, &Ending::Unfinished);
    }

    pub fn wake_up(&mut self, owner: Owner, wanted_token: i64) {
        self.apply(|key, step| key.on_wake_up(WakeUp { owner, wanted_token }, step));
    }

    /// The oldest request that has not been taken.
    #[track_caller]
    pub fn take(&mut self) -> Sent {
        self.sent.pop_front().expect("a request")
    }

    pub fn answer_to(&mut self, sent: &Sent, answer: Answer) {
        self.apply(|key, step| key.on_answer(&sent.request, answer, step));
    }

    #[track_caller]
    pub fn answer(&mut self, answer: Answer) -> Sent {
        let sent = self.take();
        self.answer_to(&sent, answer);
        sent
    }

    /// As Redis does, it records the token only if there is just one.
    #[track_caller]
    pub fn grant(&mut self) -> Owner {
        let sent = self.take();
        let acquire = sent.acquire();
        self.grant_with(&sent, Confirmation::of_lease(sent.stamp, acquire.lease));
        sent.owner()
    }

    pub fn grant_with(&mut self, sent: &Sent, confirmation: Confirmation) {
        let tokens = self.next_token..self.next_token + sent.acquire().tokens as i64;
        self.next_token = tokens.end;
        let recorded_token = if sent.acquire().tokens == 1 { tokens.start } else { 0 };
        self.answer_to(sent, Answer::Granted(Granted::new(confirmation, tokens, recorded_token)));
    }

    #[track_caller]
    pub fn confirm_renewal(&mut self) -> Renew {
        let sent = self.take();
        let lease = sent.renew().lease_from(sent.stamp.at);
        self.answer_to(&sent, Answer::Renewed(Confirmation::of_lease(sent.stamp, lease)));
        sent.renew()
    }

    #[track_caller]
    pub fn assert_silent(&self) {
        assert!(self.sent.is_empty(), "{:?}", self.sent);
    }

    #[track_caller]
    pub fn assert_unused(&self) {
        self.assert_silent();
        assert!(self.key.is_unused() && self.timer == Moment::NEVER, "{:?}", self.key);
    }
}

//! Choosing a worker's next call.

use std::time::Duration;

use fastrand::Rng;
use lock_checker::event::Style;
use lock_checker::key::{Key, Pool};

const OWN_TTL: Duration = Duration::from_hours(24);

/// Quick calls make the numbers. Slow ones are those that a fault finds holding a lock.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pace {
    /// A millisecond or two in the lock.
    Quick,
    /// Up to a second in the lock.
    Slow,
}

/// What a call asks for, and what its body does.
#[derive(Clone, Debug)]
pub struct Plan {
    /// The part of the API that it uses.
    pub style: Style,
    /// More than one only for `Style::Keys`.
    pub keys: Vec<Key>,
    /// The lease.
    pub ttl: Duration,
    /// `None` waits for ever.
    pub wait: Option<Duration>,
    /// The body writes this many times, pausing in between.
    pub writes: u32,
    /// From one write to the next.
    pub pause: Duration,
    /// The call is dropped when it has been polled this many times.
    pub polls: u32,
    /// The body returns an error of its own.
    pub fails: bool,
    /// The body also sends a write that takes this long to arrive.
    pub late_write: Option<Duration>,
    /// `Style::MaxHold` takes a guard instead, and keeps it this long after its last write.
    pub overstay: Option<Duration>,
}

impl Plan {
    /// A call in any style.
    pub fn pick(pace: Pace, random: &mut Rng) -> Self {
        let common = [Style::Exclusive, Style::Exclusive, Style::Shared];
        let styles = if random.bool() { &common[..] } else { &Style::ALL };
        Self::in_style(styles[random.usize(..styles.len())], pace, random)
    }

    /// A call on the keys that suit its style and pace.
    pub fn in_style(style: Style, pace: Pace, random: &mut Rng) -> Self {
        let pool = match (style, pace, random.u8(..100)) {
            (Style::Permits, ..) => Pool::Permits,
            (Style::Once, ..) => Pool::Once,
            (Style::Replay, ..) => Pool::Replay,
            (Style::MinHold, ..) => Pool::MinHold,
            (_, Pace::Slow, _) => Pool::Slow,
            (.., 0..3) => Pool::Own,
            (.., 3..20) => Pool::Hot,
            _ => Pool::Wide,
        };
        let mut keys = vec![Key::pick(pool, random)];
        if style == Style::Keys && pool != Pool::Own {
            keys.extend((0..random.u8(1..=3)).map(|_| Key::pick(Pool::Wide, random)));
        }
        let (writes, pause, waits) = match pace {
            Pace::Quick => (random.u32(1..=2), 1, [Some(0), Some(20), Some(100), Some(200)]),
            // The other keys of such a call are those that quick calls need.
            Pace::Slow if style == Style::Keys => (random.u32(2..=8), 25, [Some(0), Some(300), Some(1000), None]),
            Pace::Slow => (random.u32(2..=40), 25, [Some(0), Some(300), Some(1000), None]),
        };
        // These keys are seldom free, and a quick call that queued for one would not be quick.
        let is_scarce = pace == Pace::Quick && matches!(pool, Pool::MinHold | Pool::Permits) && random.u8(..4) > 0;
        let ttl = Duration::from_millis([300, 600, 1500][random.usize(..3)]);
        Self {
            style,
            keys,
            ttl: if pool == Pool::Own { OWN_TTL } else { ttl },
            wait: waits[if is_scarce { 0 } else { random.usize(..waits.len()) }].map(Duration::from_millis),
            writes,
            pause: Duration::from_millis(pause),
            polls: if random.u8(..if pool == Pool::Own { 2 } else { 12 }) == 0 {
                random.u32(1..=writes + 2)
            } else {
                u32::MAX
            },
            fails: random.u8(..20) == 0,
            late_write: (random.u8(..40) == 0).then(|| Duration::from_millis(random.u64(..200))),
            overstay: None,
        }
    }

    /// The call that a nested body makes on another key.
    pub fn inner(random: &mut Rng) -> Self {
        let plan = Self::in_style(Style::Exclusive, Pace::Quick, random);
        Self { keys: vec![Key::pick(Pool::Inner, random)], ttl: Duration::from_millis(600), ..plan }
    }
}

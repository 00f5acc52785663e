//! The expansion needs nothing from its surroundings, and takes nothing from them.
#![deny(warnings)]
#![forbid(unsafe_code)]

mod facade {
    pub use ::lock_core::*;
}

mod no_prelude {
    #![no_implicit_prelude]

    #[crate::facade::distributed_lock(
        keys = ["a:<a>:<b:raw>", "c:<c[]>"], ttl = "1s", on_lost = "finish", crate = crate::facade
    )]
    pub fn renamed(a: u8, b: u8, c: &[u8]) -> ::core::result::Result<(), crate::facade::LockError> {
        ::core::result::Result::Ok(())
    }
}

use facade::{Key, LockError, Locker, distributed_lock};

#[distributed_lock(keys = ["a:<key>:<r#type>:<type>", "b:<item>:<keys[]>"], wait = lock)]
fn our_names(
    key: u8,
    r#type: u8,
    item: u8,
    keys: [u8; 1],
    lock: std::time::Duration,
    (or_else, _): (u8, u8),
    output: u8,
    argument_5: u8,
) -> Result<[u8; 7], LockError> {
    Ok([key, r#type, item, keys[0], or_else, output, argument_5])
}

macro_rules! parameter_from_the_caller {
    ($name:ident($parameter:ident: $ty:ty) -> $output:ty $body:block) => {
        #[distributed_lock(key = "made:<uid>")]
        fn $name($parameter: $ty) -> $output $body
    };
}
parameter_from_the_caller!(doubled(uid: u8) -> Result<u8, LockError> { Ok(uid * 2) });

macro_rules! options_from_the_caller {
    ($key:literal, $other:expr, $ttl:expr, $permits:expr) => {
        #[distributed_lock(keys = [$key, $other], ttl = $ttl, permits = $permits, crate = $crate::facade)]
        fn tripled(uid: u8) -> Result<u8, LockError> {
            Ok(uid * 3)
        }
    };
}
options_from_the_caller!("made:<uid>", "other:<uid>", "5s", 2);

macro_rules! forwarded_key {
    ($template:literal) => {
        $crate::facade::key!($template)
    };
}

fn main() -> Result<(), LockError> {
    Locker::in_memory().install()?;
    no_prelude::renamed(1, 2, &[3])?;
    let wait = std::time::Duration::ZERO;
    assert_eq!(our_names(1, 2, 3, [4], wait, (5, 0), 6, 7)?, [1, 2, 3, 4, 5, 6, 7]);
    assert_eq!((doubled(2)?, tripled(2)?), (4, 6));

    let (item, keys) = (1, [2]);
    assert_eq!(forwarded_key!("a:<item>:<keys[]>"), [Key::from("a:1:2")]);
    Ok(())
}

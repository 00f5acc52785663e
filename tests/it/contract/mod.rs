//! One suite for every store: each test runs as `<test>::memory`, `::standalone`, `::sentinel` and
//! `::cluster`. A test missing from its file's list is dead code, which CI refuses.

macro_rules! on_every_store {
    ($($test:ident),+ $(,)?) => {$(
        mod $test {
            case!($test, memory, Memory);
            redis_cases!($test);
        }
    )+};
}

/// For what needs a real second process, or looks into Redis.
macro_rules! on_redis {
    ($($test:ident),+ $(,)?) => {$(
        mod $test {
            redis_cases!($test);
        }
    )+};
}

macro_rules! redis_cases {
    ($test:ident) => {
        case!($test, standalone, Standalone);
        case!($test, sentinel, Sentinel);
        case!($test, cluster, Cluster);
    };
}

macro_rules! case {
    ($test:ident, $name:ident, $topology:ident) => {
        #[test]
        fn $name() {
            crate::harness::Store::test(crate::harness::Topology::$topology, super::$test);
        }
    };
}

mod admin;
mod ambient;
mod blocking;
mod exclusion;
mod foreign;
mod guard;
mod hold_time;
mod limits;
mod loss;
mod once;
mod overlapping;
mod reentry;
mod release;
mod revoke;
mod several;
mod shutdown;
mod waiting;

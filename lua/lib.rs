//! The Redis scripts of `lock-core`.

//! A grant's tokens, which this process's calls take one after another without asking the store.

use std::ops::Range;

use crate::store::{Moment, TURN};

#[derive(Debug)]
pub(super) struct Turn {
    pub began_at: Moment,
    first_token: i64,
    unused_tokens: Range<i64>,
}

impl Turn {
    pub fn new(tokens: Range<i64>, now: Moment) -> Self {
        Self { began_at: now, first_token: tokens.start, unused_tokens: tokens }
    }

    /// Whether another call may go in.
    pub fn is_open(&self, now: Moment) -> bool {
        !self.unused_tokens.is_empty() && now < self.began_at + TURN
    }

    pub fn take_token(&mut self) -> i64 {
        let token = self.unused_tokens.start;
        self.unused_tokens.start += 1;
        token
    }

    pub fn has_given(&self, token: i64) -> bool {
        (self.first_token..self.unused_tokens.start).contains(&token)
    }

    pub fn end(&mut self) {
        self.unused_tokens.end = self.unused_tokens.start;
    }
}

//! Deals every card before any comes again, so that a short run has many kinds of fault.

use fastrand::Rng;

pub struct Deck<T> {
    cards: Vec<T>,
    left: Vec<T>,
    random: Rng,
}

impl<T: Copy> Deck<T> {
    pub fn new(cards: Vec<T>, random: Rng) -> Self {
        Self { cards, left: Vec::new(), random }
    }

    pub fn draw(&mut self) -> T {
        if self.left.is_empty() {
            self.left = self.cards.clone();
        }
        self.left.swap_remove(self.random.usize(..self.left.len()))
    }
}

//! The rule, on pulses that a small model of a primary gives.

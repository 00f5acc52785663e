//! Seeded histories against the table.

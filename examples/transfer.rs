//! Moves money between two accounts in SQLite, which checks the lock's fencing tokens.
//!
//! A process that is stopped for longer than its ttl wakes with stale balances, one instruction
//! from its write. No lock can stop that write, but the database can: a newer token has been there.

mod common;

use std::io;

use anyhow::{Context, Result, bail, ensure};
use lock_core::{distributed_lock, key};
use lock_test_support::{PATIENCE, Server};
use rusqlite::{Connection, OptionalExtension};

const SCHEMA: &str = "
    PRAGMA journal_mode = WAL;
    CREATE TABLE accounts (name TEXT PRIMARY KEY, balance BIGINT NOT NULL, token BIGINT NOT NULL DEFAULT 0);
    INSERT INTO accounts (name, balance) VALUES ('alice', 1000), ('bob', 1000);";

#[derive(Debug, thiserror::Error)]
#[error("the database has seen a newer token for {0:?}")]
struct Fenced(String);

/// `approve` stands for whatever takes time between the read and the write, such as a fraud check.
#[distributed_lock(keys = ["acct:<from>", "acct:<to>"], ttl = "3s", wait = "1m")]
fn transfer(db: &mut Connection, from: &str, to: &str, amount: i64, approve: impl Fn() -> Result<()>) -> Result<()> {
    ensure!(from != to, "a transfer needs two accounts");
    let (payer, payee) = (Account::claim(db, from)?, Account::claim(db, to)?);
    ensure!(payer.balance >= amount, "{from:?} has too little money");
    approve()?;

    // The transaction commits inside the body, while the lock is held.
    let transaction = db.transaction()?;
    payer.write(&transaction, payer.balance - amount)?;
    payee.write(&transaction, payee.balance + amount)?;
    Ok(transaction.commit()?)
}

struct Account<'a> {
    name: &'a str,
    balance: i64,
    token: i64,
}

impl<'a> Account<'a> {
    /// Leaves the token with the read, so that no earlier holder can change what was read.
    fn claim(db: &Connection, name: &'a str) -> Result<Self> {
        let token = lock_core::current().and_then(|lease| lease.token_for(key!("acct:<name>")));
        let token = token.context("the account is not locked")?;
        let sql = "UPDATE accounts SET token = ?2 WHERE name = ?1 AND token <= ?2 RETURNING balance";
        let balance = db.query_one(sql, (name, token), |row| row.get(0)).optional()?;
        Ok(Self { name, balance: balance.ok_or_else(|| Fenced(name.to_owned()))?, token })
    }

    fn write(&self, db: &Connection, balance: i64) -> Result<()> {
        let sql = "UPDATE accounts SET balance = ?3 WHERE name = ?1 AND token = ?2";
        ensure!(db.execute(sql, (self.name, self.token, balance))? == 1, Fenced(self.name.to_owned()));
        Ok(())
    }
}

fn work(path: &str, from: &str, to: &str, amount: i64, approval: &str) -> Result<()> {
    let mut db = open(path)?;
    let approve = || {
        if approval == "ask" {
            println!("approve?");
            io::stdin().read_line(&mut String::new())?;
        }
        Ok(())
    };
    println!("ready");
    // One transfer for each line from the director.
    while io::stdin().read_line(&mut String::new())? > 0 {
        match transfer(&mut db, from, to, amount, approve) {
            Ok(()) => println!("result: paid"),
            Err(error) if error.is::<Fenced>() => println!("result: rejected, as {error}"),
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

fn main() -> Result<()> {
    if let [path, from, to, amount, approval] = &common::worker_arguments()[..] {
        return work(path, from, to, amount.parse()?, approval);
    }
    let server = Server::start();
    let path = server.dir().join("bank.sqlite").display().to_string();
    let db = open(&path)?;
    db.execute_batch(SCHEMA)?;
    let teller = |from, to, amount, approval| {
        let teller = common::start_worker(&server.url(), &[&path, from, to, amount, approval]);
        teller.expect("ready");
        teller
    };
    let (mut forth, mut back) = (teller("alice", "bob", "5", "auto"), teller("bob", "alice", "3", "auto"));

    println!("Two processes lock the accounts in opposite orders: 50 times 5 to bob, and 50 times 3 to alice.");
    for _ in 0..50 {
        forth.send("pay");
        back.send("pay");
    }
    for _ in 0..50 {
        ensure!(forth.expect("result:") == "paid" && back.expect("result:") == "paid", "a transfer was rejected");
    }
    check_balances(&db, (900, 1100))?;

    println!("A third reads both balances to pay bob 500, and is stopped by SIGSTOP.");
    let mut stopped = teller("alice", "bob", "500", "ask");
    stopped.send("pay");
    stopped.expect("approve?");
    stopped.freeze();

    println!("Its lease ends, and another process pays alice 3.");
    back.send("pay");
    ensure!(back.expect("result:") == "paid", "the next holder was rejected");
    check_balances(&db, (903, 1097))?;

    stopped.resume();
    stopped.send("approved");
    match stopped.expect("result:").as_str() {
        "paid" => bail!("the late write went through"),
        rejection => println!("It resumes, and writes balances that would undo that payment: {rejection}."),
    }
    check_balances(&db, (903, 1097))?;

    println!("It tries again under a new lease.");
    stopped.send("pay\napproved");
    ensure!(stopped.expect("result:") == "paid", "the retry was rejected");
    check_balances(&db, (403, 1597))
}

fn open(path: &str) -> Result<Connection> {
    let db = Connection::open(path)?;
    db.busy_timeout(PATIENCE)?;
    // A throwaway database need not wait for the disk.
    db.pragma_update(None, "synchronous", "OFF")?;
    Ok(db)
}

fn check_balances(db: &Connection, expected: (i64, i64)) -> Result<()> {
    let balance = |name| db.query_one("SELECT balance FROM accounts WHERE name = ?1", [name], |row| row.get(0));
    let (alice, bob) = (balance("alice")?, balance("bob")?);
    println!("    alice {alice}, bob {bob}");
    ensure!((alice, bob) == expected, "the balances should be {expected:?}");
    Ok(())
}

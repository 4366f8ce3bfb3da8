//! Versions, waits, age and watches.

use std::time::{Duration, Instant};

use tablecast_testbed::{Signal, wait_until};

use crate::Client;
use crate::stage::{DEADLINE, PATIENCE, Stage};

pub fn versions(stage: &mut Stage) {
    let first = stage.version("0");
    stage.commit_and_view("UPDATE accounts SET n = 101 WHERE id = 1", "1");
    stage.expect(&["get", "1", "accounts", "n:int", "int:1"], "101");
    let second = stage.version("1");
    assert!(second > first, "versions' texts sort as they do: {first}, {second}");
    stage.expect(&["wait_version", "2", &first, "0"], "ok");
    stage.expect(&["version", "2"], &second);

    let (epoch, position) = second.rsplit_once('-').unwrap();
    let next = format!("{epoch}-{:016x}", u64::from_str_radix(position, 16).unwrap() + 1);
    for request in [["wait_version", "2", &next, "200"], ["wait_lsn", "2", "FFFF/0", "200"]] {
        let start = Instant::now();
        stage.expect(&request, "error Timeout");
        assert!(start.elapsed() >= Duration::from_millis(200), "{request:?} ended early");
    }
    let request = ["wait_version", "2", &next, PATIENCE];
    let answers = stage.ask(Client::ALL, &request, |postgres| {
        postgres.psql("UPDATE accounts SET n = 100 WHERE id = 1");
    });
    stage.judge(&request, answers, "ok", |answer| answer == "ok");
    stage.expect(&["get", "2", "accounts", "n:int", "int:1"], "100");
}

pub fn age(stage: &mut Stage) {
    let within = |answer: &str, least: Duration, most: Duration| {
        answer.parse().is_ok_and(|age| (least.as_millis()..=most.as_millis()).contains(&age))
    };
    stage.writer.signal(Signal::STOP);
    let (stopped, outage) = (Instant::now(), Duration::from_millis(500));
    wait_until("the outage", DEADLINE, || stopped.elapsed() > outage * 2);
    stage.expect_that(&["age"], "at least the outage", |age| within(age, outage, DEADLINE));
    stage.expect(&["view", "1"], "ok");
    stage.expect(&["get", "1", "accounts", "n:int", "int:1"], "100");
    stage.writer.signal(Signal::CONT);
    wait_until("every client's age to fall", DEADLINE, || {
        let ages = stage.ask(Client::ALL, &["age"], |_| {});
        ages.iter().all(|(_, age)| within(age, Duration::ZERO, outage))
    });
}

pub fn watch(stage: &mut Stage) {
    const COLUMNS: &str = "id:int,n:int";
    let start = stage.version("1");
    stage.expect(&["watch", "ledger", "accounts"], &start);
    stage.expect(&["next", "50", COLUMNS], "none");

    let request = ["next", PATIENCE, COLUMNS];
    let answers = stage.ask(Client::ALL, &request, |postgres| {
        postgres.psql(
            "BEGIN; UPDATE accounts SET n = NULL WHERE id = 2; DELETE FROM accounts WHERE id = 5;
             INSERT INTO ledger VALUES (1, 40); COMMIT",
        );
    });
    stage.expect(&["view", "1"], "ok");
    let changes = "public.accounts:2,100>2,null;public.accounts:5,100>none;public.ledger:none>1,40";
    let wanted = format!("{};{changes}", stage.version("1"));
    stage.judge(&request, answers, &wanted, |answer| answer == wanted);

    stage.commit_and_view("UPDATE by_text SET n = -n", "1");
    stage.expect(&["next", "50", COLUMNS], "none");

    // A slow watcher gets several transactions as one, without what they undid.
    let transactions = "INSERT INTO ledger VALUES (2, 1); DELETE FROM ledger WHERE id = 2;
        UPDATE ledger SET n = 41; UPDATE ledger SET n = 42";
    stage.commit_and_view(transactions, "1");
    let wanted = format!("{};public.ledger:1,40>1,42", stage.version("1"));
    stage.expect(&["next", "0", COLUMNS], &wanted);

    stage
        .commit_and_view("INSERT INTO ledger SELECT id, -id FROM generate_series(2, 1000) id", "1");
    let inserts = String::from_iter((2..=1000).map(|id| format!(";public.ledger:none>{id},-{id}")));
    let wanted = stage.version("1") + &inserts;
    stage.expect(&["next", PATIENCE, COLUMNS], &wanted);
}

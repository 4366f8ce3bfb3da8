//! The servers start, stop and end as other tests assume.

use std::{net::TcpStream, process::Command, time::Duration};

use tablecast_testbed::{Minio, Postgres, Process, Shutdown, Signal, wait_until};

#[test]
fn a_standby_takes_the_place_of_a_crashed_primary() {
    let mut primary = Postgres::builder().setting("work_mem", "5MB").start();
    primary.psql("CREATE TABLE t (n int)");
    let mut standby = primary.backup(&["--write-recovery-conf"]).start();
    primary.psql("INSERT INTO t VALUES (1)");
    let replayed = || standby.psql("TABLE t") == "1";
    wait_until("the row on the standby", Duration::from_secs(60), replayed);

    primary.stop(Shutdown::Immediate);
    standby.promote();
    standby.stop(Shutdown::Fast);
    standby.start_again();
    assert_eq!(standby.psql("INSERT INTO t VALUES (2); TABLE t; SHOW work_mem"), "1\n2\n5MB");

    let port = standby.port();
    drop(standby);
    assert!(TcpStream::connect(("127.0.0.1", port)).is_err());
}

#[test]
fn minio_comes_back_on_its_port() {
    let mut minio = Minio::start();
    let address = minio.endpoint().replace("http://", "");
    minio.stop();
    assert!(TcpStream::connect(&address).is_err());
    minio.start_again();
    assert!(TcpStream::connect(&address).is_ok());
}

#[test]
fn a_process_outlives_the_thread_that_started_it() {
    let script = "trap 'exit 7' TERM; echo up; while sleep 0.05; do :; done";
    let start = move || Process::spawn("sh", Command::new("sh").args(["-c", script]));
    let mut process = std::thread::spawn(start).join().unwrap();
    wait_until("the trap", Duration::from_secs(60), || process.log() == "up\n");
    assert_eq!(process.stop(Signal::TERM).code(), Some(7));
}

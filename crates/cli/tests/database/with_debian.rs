//! Tests that need a program which only Debian packages.

use std::{fs, net::TcpStream, os::unix::fs::PermissionsExt, process::Command};

use tablecast_testbed::{Process, free_port, tools, wait_until};

use crate::rig::{DEADLINE, Mode, Rig, T};

#[test]
fn a_transaction_pooler_is_refused_before_any_setting_leaks_into_its_sessions() {
    let root = tools::debian(&["pgbouncer"]).unwrap();
    let mut rig = Rig::new(T, "tables: [{name: t}]");
    let (port, users) = (free_port(), rig.path("users"));
    let settings = format!(
        "[databases]\npostgres = host=127.0.0.1 port={}\n[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\n\
         unix_socket_dir =\nauth_type = trust\nauth_file = {}\npool_mode = transaction\nuser = nobody\n",
        rig.pg.port(),
        users.display()
    );
    fs::write(users, "\"postgres\" \"\"\n").unwrap();
    fs::write(rig.path("pgbouncer.ini"), settings).unwrap();
    fs::set_permissions(rig.path(""), fs::Permissions::from_mode(0o755)).unwrap();
    let mut pgbouncer = Command::new(root.join("usr/sbin/pgbouncer"));
    pgbouncer
        .env("LD_LIBRARY_PATH", root.join(format!("usr/lib/{}-linux-gnu", std::env::consts::ARCH)));
    let _pooler = Process::spawn("pgbouncer", pgbouncer.arg(rig.path("pgbouncer.ini")));
    wait_until("the pooler", DEADLINE, || TcpStream::connect(("127.0.0.1", port)).is_ok());

    rig.url = rig.url.replace(&rig.pg.port().to_string(), &port.to_string());
    let (code, report) = rig.finish(&["check"]);
    assert!(code == 1 && report.contains("problem  TransactionPooler"), "{report}");
    let mut user = postgres::Client::connect(&rig.url, postgres::NoTls).unwrap();
    assert_eq!(crate::rig::query_rows(&mut user, "SHOW row_security")[1], [Some("on".into())]);

    // Polling works through it, and leaks nothing either.
    rig.sql(&Mode::VersionColumn.preparation("t"));
    rig.set_spec(&Mode::VersionColumn.spec(&["name: t, where: n > 0"]));
    let _run = rig.run();
    rig.open("copy");
    rig.sql("UPDATE t SET n = n - 5");
    rig.await_equal_to("copy", "t", "SELECT * FROM t WHERE n > 0");
    for _ in 0..20 {
        assert_eq!(crate::rig::query_rows(&mut user, "SHOW row_security")[1], [Some("on".into())]);
    }
}

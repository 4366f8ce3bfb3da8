//! Two pods refresh their caches in place, and never answer a client out of order.

use std::io::{Read, Write};
use std::net::TcpStream;

use anyhow::{Context, Result, ensure};
use tablecast_testbed::clients::{self, Native};
use tablecast_testbed::{Signal, http_get, tools, wait_for};

use super::live::{DEADLINE, Live, Pod};
use crate::workspace_root;

pub fn check(native: &Native) -> Result<()> {
    let caffeine = tools::debian(&["libcaffeine-java"])?.join("usr/share/java/caffeine.jar");
    let (jar, classes) = (native.jar()?, native.output("cache-refresh"));
    let sources = workspace_root().join("examples/cache-refresh/src");
    clients::javac(&[&sources], &[&jar, &caffeine], &classes)?;
    let mut java = clients::jdk("java")?;
    java.arg("-cp").arg(std::env::join_paths([jar, caffeine, classes])?).arg("Main");

    let live = Live::start("catalog.sql", "dataset.yaml")?;
    let (ahead, mut behind) = (live.pod("catalog", &mut java)?, live.pod("catalog", &mut java)?);
    for pod in [&ahead, &behind] {
        ensure!(ask(pod, "")?.0 == "200 Kitchen / Green kettle: 51.99");
    }
    let change = |sql: &str, expected: &str| {
        live.postgres.psql(sql);
        wait_for(expected, DEADLINE, || {
            let (answer, version) = ask(&ahead, "").unwrap();
            (answer == expected).then_some(version)
        })
    };

    behind.sidecar.signal(Signal::STOP);
    let cheaper = "200 Kitchen / Green kettle: 9.00";
    let version = change("UPDATE products SET price = 9 WHERE id = 42", cheaper);
    ensure!(ask(&behind, "")?.0.ends_with("51.99"), "the second pod is not behind");
    ensure!(ask(&behind, &version)?.0.starts_with("503 "), "a client went back in time");
    behind.sidecar.signal(Signal::CONT);
    let caught_up = |behind: &Pod, version: &str| {
        let answer = || Some(ask(behind, version).unwrap().0).filter(|it| !it.starts_with("503 "));
        wait_for("the second pod", DEADLINE, answer)
    };
    ensure!(caught_up(&behind, &version) == cheaper);

    // The second pod gets two changes that cancel out, perhaps as none.
    behind.sidecar.signal(Signal::STOP);
    let sale = "200 Sale / Green kettle: 9.00";
    change("UPDATE categories SET name = 'Sale' WHERE id = 1", sale);
    let version = change("UPDATE categories SET name = 'Kitchen' WHERE id = 1", cheaper);
    behind.sidecar.signal(Signal::CONT);
    ensure!(caught_up(&behind, &version) == cheaper);

    for pod in [&ahead, &behind] {
        ensure!(
            http_get(pod.address, "/misses")? == "200 1",
            "an entry was not refreshed in place"
        );
    }
    change("DELETE FROM products WHERE id = 42", "404 no such product");
    eprintln!("cache-refresh: both pods refreshed in place, and neither answered out of order");
    Ok(())
}

/// The status and body of one product's listing, and its version.
fn ask(pod: &Pod, version: &str) -> Result<(String, String)> {
    let mut stream = TcpStream::connect(pod.address)?;
    stream.set_read_timeout(Some(DEADLINE))?;
    write!(stream, "GET /listings/42 HTTP/1.0\r\nX-Version: {version}\r\n\r\n")?;
    let mut response = String::new();
    stream.read_to_string(&mut response)?;
    let (head, body) = response.split_once("\r\n\r\n").context("not HTTP")?;
    let (head, status) = (head.to_lowercase(), head.split(' ').nth(1).context("not HTTP")?);
    let version = head.lines().find_map(|line| line.strip_prefix("x-version: "));
    Ok((format!("{status} {body}"), version.unwrap_or_default().to_owned()))
}

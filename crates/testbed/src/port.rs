//! Loopback ports that parallel tests do not fight over.

use std::{fs::File, net::TcpStream, ops::Range};

use crate::tools;

/// Below the range from which the kernel numbers outgoing connections.
const PORTS: Range<u16> = 20_000..30_000;

/// A port that no other caller gets while this process lives, so a server can restart on it.
pub fn free_port() -> u16 {
    let locks = tools::directory().expect("the tools directory").join("ports");
    std::fs::create_dir_all(&locks).expect("a directory for port locks");
    let reserve = |port: &u16| {
        let lock = File::create(locks.join(port.to_string())).expect("a port's lock file");
        // A trial listener could leak into a child that another thread is starting.
        let free = lock.try_lock().is_ok() && TcpStream::connect(("127.0.0.1", *port)).is_err();
        free.then(|| std::mem::forget(lock)).is_some()
    };
    { PORTS }.find(reserve).expect("a free port")
}

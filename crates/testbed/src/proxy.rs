//! A TCP proxy on loopback that can fail as networks do.

use std::{
    collections::HashMap,
    io::{self, ErrorKind, Read, Write},
    net::{Ipv4Addr, Shutdown, TcpListener, TcpStream},
    sync::{Arc, Mutex, MutexGuard},
    thread,
    time::{Duration, Instant},
};

use crate::free_port;

/// Passes each connection to the next of its servers that accepts it, as a Service does.
pub struct Proxy {
    port: u16,
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Shared(Mutex<State>);

#[derive(Default)]
struct State {
    /// By their number.
    links: HashMap<usize, Link>,
    accepted: usize,
    is_partitioned: bool,
    is_closed: bool,
    idle_limit: Option<Duration>,
    lost_bytes: usize,
}

struct Link {
    sockets: Vec<Arc<TcpStream>>,
    last_used: Instant,
    /// It passes nothing on any more, not even that one side has closed.
    is_dead: bool,
}

impl Proxy {
    /// Starts a proxy for these loopback ports.
    #[track_caller]
    pub fn to(servers: &[u16]) -> Self {
        let (port, shared) = (free_port(), Arc::<Shared>::default());
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).unwrap();
        let (accepting, servers) = (shared.clone(), servers.to_vec());
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                if accepting.state().is_closed {
                    return;
                }
                accepting.connect(client, &servers);
            }
        });
        Self { port, shared }
    }

    /// The port to connect to.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// Stops forwarding, and closes nothing. Connections that are open now, or are made before
    /// [`heal`](Self::heal), stay silent for ever, as when a firewall has forgotten them.
    pub fn partition(&self) {
        let mut state = self.shared.state();
        (state.is_partitioned, state.lost_bytes) = (true, 0);
        state.links.values_mut().for_each(|link| link.is_dead = true);
    }

    /// Lets new connections work.
    pub fn heal(&self) {
        self.shared.state().is_partitioned = false;
    }

    /// How much was sent into the last partition.
    pub fn lost_bytes(&self) -> usize {
        self.shared.state().lost_bytes
    }

    /// Closes each later connection once nothing has passed over it for this long.
    pub fn cut_when_idle(&self, limit: Duration) {
        self.shared.state().idle_limit = Some(limit);
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        let mut state = self.shared.state();
        state.is_closed = true;
        state.links.drain().for_each(|(_, link)| link.close());
        // Wakes the thread that accepts.
        let _ = TcpStream::connect((Ipv4Addr::LOCALHOST, self.port));
    }
}

impl Link {
    fn close(self) {
        self.sockets.iter().for_each(|socket| drop(socket.shutdown(Shutdown::Both)));
    }
}

impl Shared {
    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().expect("no holder of this lock panics")
    }

    fn connect(self: &Arc<Self>, client: TcpStream, servers: &[u16]) {
        let mut state = self.state();
        state.accepted += 1;
        let (number, is_dead) = (state.accepted, state.is_partitioned);
        let mut turns = servers.iter().cycle().skip(number % servers.len()).take(servers.len());
        let server = turns.find_map(|&port| TcpStream::connect((Ipv4Addr::LOCALHOST, port)).ok());
        let Some(server) = server else { return };
        let (client, server) = (Arc::new(client), Arc::new(server));
        for (from, to) in [(client.clone(), server.clone()), (server.clone(), client.clone())] {
            let (shared, idle_limit) = (self.clone(), state.idle_limit);
            thread::spawn(move || {
                let _ = shared.forward(number, &from, &to, idle_limit);
                let mut state = shared.state();
                if state.links.get(&number).is_some_and(|link| !link.is_dead) {
                    state.links.remove(&number).into_iter().for_each(Link::close);
                }
            });
        }
        let link = Link { sockets: vec![client, server], last_used: Instant::now(), is_dead };
        state.links.insert(number, link);
    }

    fn forward(
        &self,
        number: usize,
        mut from: &TcpStream,
        mut to: &TcpStream,
        idle_limit: Option<Duration>,
    ) -> io::Result<()> {
        to.set_nodelay(true)?;
        from.set_read_timeout(idle_limit.map(|limit| limit / 20))?;
        let mut buffer = vec![0; 64 << 10];
        loop {
            let length = match from.read(&mut buffer) {
                Ok(0) => return Ok(()),
                Err(error) if error.kind() == ErrorKind::WouldBlock => 0,
                length => length?,
            };
            let mut state = self.state();
            let Some(link) = state.links.get_mut(&number) else { return Ok(()) };
            if link.is_dead {
                state.lost_bytes += length;
            } else if length > 0 {
                link.last_used = Instant::now();
                drop(state);
                to.write_all(&buffer[..length])?;
            } else if Some(link.last_used.elapsed()) >= idle_limit {
                return Ok(());
            }
        }
    }
}

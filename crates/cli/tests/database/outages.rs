//! PostgreSQL, the bucket and the relays go away, singly and together, while money moves.

use std::{
    sync::mpsc::{self, RecvTimeoutError},
    thread::{self, JoinHandle},
    time::{Duration, SystemTime},
};

use postgres::{Client, NoTls};
use tablecast::View;
use tablecast_testbed::{Process, Proxy, Shutdown, free_port, wait_until};

use crate::rig::{DEADLINE, Mode, Rig, Sampler, T};
use Part::{Bucket, Database, Relays};

/// The sum of `n` in the table of most tests.
const TOTAL: i32 = 210;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Part {
    Database,
    Bucket,
    Relays,
}

#[derive(Clone, Copy, PartialEq)]
enum Failure {
    Kill,
    /// No connection is closed, and none that was open ever works again.
    Partition,
}

const OUTAGES: [&[Part]; 5] =
    [&[Database], &[Bucket], &[Relays], &[Database, Relays], &[Database, Bucket, Relays]];

#[test]
fn readers_outlive_kills_and_all_ends_equal() {
    let mut site = Site::new(Mode::Logical);
    OUTAGES.iter().for_each(|parts| site.suffer(Failure::Kill, parts));
    site.ends_equal();
}

#[test]
fn readers_outlive_silent_partitions_and_all_ends_equal() {
    let logical = OUTAGES.map(|parts| (Mode::Logical, parts));
    let polled = (Mode::VersionColumn, &[Database][..]);
    // Side by side, since each mostly waits for a timeout.
    thread::scope(|scope| {
        for (mode, parts) in logical.into_iter().chain([polled]) {
            let named = thread::Builder::new().name(format!("{mode:?} without {parts:?}"));
            let outage = move || {
                let mut site = Site::new(mode);
                site.suffer(Failure::Partition, parts);
                site.ends_equal();
            };
            named.spawn_scoped(scope, outage).unwrap();
        }
    });
}

/// Two relays and some pods, which reach every server through a proxy.
struct Site {
    writer: Writer,
    reader: Sampler<i32>,
    pods: Vec<(String, Process)>,
    relays: Vec<Process>,
    relay_ports: [u16; 2],
    /// In the order of [`Part`].
    proxies: [Proxy; 3],
    rig: Rig,
}

impl Site {
    fn new(mode: Mode) -> Self {
        let spec = mode.spec(&["name: t"]) + "\nlocalCopy: {startup: {relayTimeout: 1s}}";
        let mut rig = Rig::new(&format!("{T} {}", mode.preparation("t")), &spec).with_minio(&spec);
        let relay_ports = [free_port(), free_port()];
        let minio_port = rig.minio.as_ref().unwrap().port();
        let proxies = [&[rig.pg.port()][..], &[minio_port], &relay_ports].map(Proxy::to);
        let [database, bucket, relays] = proxies.each_ref().map(Proxy::port);
        rig.url = format!("postgresql://postgres@127.0.0.1:{database}/postgres");
        (rig.endpoint, rig.relay_port) = (Some(format!("http://127.0.0.1:{bucket}")), relays);
        rig.set_spec(&spec);
        let relays = relay_ports.map(|port| rig.relay_on(port)).into();
        rig.await_status("an epoch", |status| status.rebuild);
        rig.succeed(&["snapshot", "--full"]);
        let pods = vec![("copy".into(), rig.sidecar("copy"))];
        let (reader, writer) = (Sampler::start(rig.open("copy"), total), Writer::start(&rig));
        let site = Self { writer, reader, pods, relays, relay_ports, proxies, rig };
        site.await_flow();
        site
    }

    fn suffer(&mut self, failure: Failure, parts: &[Part]) {
        parts.iter().for_each(|&part| self.take_away(failure, part));
        let copy = self.rig.open("copy");
        if parts == [Bucket] {
            wait_until("an upload to fail", DEADLINE, || match failure {
                Failure::Kill => self.rig.await_status("a status", Some).problem.is_some(),
                Failure::Partition => self.proxies[Bucket as usize].lost_bytes() > 0,
            });
            self.await_flow();
        } else {
            wait_until("the age to grow", DEADLINE, || copy.age() > Duration::from_secs(2));
        }
        assert_eq!(total(&copy.view().unwrap()), TOTAL);
        if parts == [Database, Relays] {
            let new = format!("pod-{}", self.pods.len());
            let sidecar = self.rig.sidecar(&new);
            assert_eq!(total(&self.rig.open(&new).view().unwrap()), TOTAL);
            self.pods.push((new, sidecar));
        }
        parts.iter().for_each(|&part| self.bring_back(failure, part));
        self.await_flow();
    }

    fn take_away(&mut self, failure: Failure, part: Part) {
        match (failure, part) {
            (Failure::Partition, _) => self.proxies[part as usize].partition(),
            (Failure::Kill, Database) => self.rig.pg.stop(Shutdown::Immediate),
            (Failure::Kill, Bucket) => self.rig.minio.as_mut().unwrap().stop(),
            (Failure::Kill, Relays) => self.relays.clear(),
        }
    }

    fn bring_back(&mut self, failure: Failure, part: Part) {
        match (failure, part) {
            (Failure::Partition, _) => self.proxies[part as usize].heal(),
            (Failure::Kill, Database) => self.rig.pg.start_again(),
            (Failure::Kill, Bucket) => self.rig.minio.as_mut().unwrap().start_again(),
            (Failure::Kill, Relays) => {
                self.relays = self.relay_ports.map(|port| self.rig.relay_on(port)).into();
            }
        }
    }

    /// Waits until every pod has a state from after this call, and the first sees changes.
    fn await_flow(&self) {
        let now = SystemTime::now();
        for (directory, _) in &self.pods {
            let copy = self.rig.open(directory);
            wait_until("a fresh copy", DEADLINE, || copy.as_of() > now);
        }
        let seen = self.reader.count();
        wait_until("more versions", DEADLINE, || self.reader.count() > seen);
    }

    fn ends_equal(self) {
        let (rig, pods) = (&self.rig, &self.pods);
        self.writer.stop();
        for (directory, _) in pods {
            rig.await_equal_to(directory, "t", "TABLE t");
        }
        let status = rig.await_status("current pods, and no problem", |status| {
            let is_well = status.capturing && status.problem.is_none();
            (is_well && status.pods.current as usize == pods.len()).then_some(status)
        });
        assert_eq!((status.drifts, status.pods.repairs), (0, 0));
        // It compares the history in the bucket with the database.
        let report = rig.succeed(&["snapshot", "--full"]);
        assert!(report.contains("wrote a snapshot"), "{report}");
        let views = self.reader.finish();
        let epoch = rig.epoch();
        for (version, total) in views {
            assert_eq!(total, TOTAL, "{version} does not balance");
            assert_eq!(version.epoch, epoch, "an outage must not cost a rebuild");
        }
    }
}

fn total(view: &View) -> i32 {
    let table = view.table("t").unwrap();
    table.scan().map(|row| row.unwrap().get_by_name::<i32>("n").unwrap()).sum()
}

/// Moves money whenever the database is up. No proxy stands in its way.
struct Writer(mpsc::Sender<()>, JoinHandle<()>);

impl Writer {
    fn start(rig: &Rig) -> Self {
        let (url, (running, stopped)) = (rig.pg.url(), mpsc::channel());
        let thread = thread::spawn(move || {
            let (mut client, mut turn) = (None, 0);
            while stopped.recv_timeout(Duration::from_millis(200)) == Err(RecvTimeoutError::Timeout)
            {
                turn += 1;
                let transfer = format!(
                    "UPDATE t SET n = n + {turn} WHERE id = {turn} % 20 + 1;
                     UPDATE t SET n = n - {turn} WHERE id = {turn} % 7 + 1"
                );
                client = client.or_else(|| Client::connect(&url, NoTls).ok());
                client.take_if(|client| client.batch_execute(&transfer).is_err());
            }
        });
        Self(running, thread)
    }

    fn stop(self) {
        drop(self.0);
        self.1.join().unwrap();
    }
}

//! Readers beside a working writer: views, waits and watches.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use tablecast::model::{Schema, row};
use tablecast::{Cell, ErrorKind, Lsn};
use tablecast_testbed::wait_until;

use crate::fixture::{self, Fixture, INT, TEXT, simple, simple_row, table, texts, version};

const PATIENCE: Duration = Duration::from_secs(60);

thread_local!(static ALLOCATIONS: std::cell::Cell<usize> = const { std::cell::Cell::new(0) });

struct Counting;

// SAFETY: every call goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: as above.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: as above.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

#[test]
fn a_new_view_and_a_get_allocate_nothing_when_only_the_version_moved() {
    let mut fixture = Fixture::simple(10, 10);
    fixture.volume.update(0, None, &simple_row(1, "first")).unwrap();
    fixture.publish();
    let body = fixture.view().table("t").unwrap().column::<&str>("body").unwrap();
    fixture.volume.update(0, None, &simple_row(1, "second")).unwrap();
    fixture.publish();
    let before = ALLOCATIONS.get();
    assert_eq!(
        fixture.view().table("t").unwrap().get(1).unwrap().unwrap().get(&body).unwrap(),
        "second"
    );
    assert_eq!(ALLOCATIONS.get(), before);
}

#[test]
fn threads_see_whole_transactions_while_rows_move_between_shards() {
    let mut fixture =
        Fixture::encoded(simple(), (0..100).map(|id| simple_row(id * 1001, "0")).collect(), 10);
    let dataset = fixture.dataset.clone();
    let read = || {
        let mut last = version(0);
        while last < version(600) {
            let view = dataset.wait_for_version(version(last.position + 1), PATIENCE).unwrap();
            let table = view.table("t").unwrap();
            let balance = |row: tablecast::Result<tablecast::Row<'_>>| {
                row.unwrap().get_by_name::<&str>("body").unwrap().parse::<i64>().unwrap()
            };
            let middle = 31 * view.version().position as i64;
            let halves = table.range(..middle).unwrap().rev().chain(table.range(middle..).unwrap());
            assert_eq!(
                halves.map(balance).fold((0, 0), |(rows, sum), balance| (rows + 1, sum + balance)),
                (100, 0)
            );
            last = view.version();
        }
    };
    std::thread::scope(|scope| {
        scope.spawn(read);
        scope.spawn(read);
        let mut accounts: Vec<_> = (0..100).map(|id| (id * 1001, 0)).collect();
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..600 {
            for amount in [5, -2, -3] {
                let (at, id) = (rng.usize(..100), rng.i64(0..1000) * 100);
                let (old, balance) = accounts[at];
                // An account keeps its last two digits, so no two collide.
                accounts[at] = (id + at as i64, balance + amount);
                let row = simple_row(accounts[at].0, &accounts[at].1.to_string());
                fixture.volume.update(0, Some(&row::encode([Cell::Int(old)])), &row).unwrap();
            }
            fixture.publish();
        }
    });
}

#[test]
fn a_scan_from_both_ends_gives_each_row_once_while_keys_are_inserted() {
    let rows = [10, 20, 30, 40].map(|id| simple_row(id, "loaded"));
    let mut fixture = Fixture::encoded(simple(), rows.into(), 10);
    fixture.insert(&["15", "seen"]);
    fixture.publish();
    let view = fixture.view();
    let rows = view.table("t").unwrap().scan();
    let mut ids = rows.map(|row| row.unwrap().get_by_name::<i64>("id").unwrap());
    assert_eq!(ids.next_back(), Some(40));
    fixture.insert(&["25", "too new"]);
    assert_eq!([ids.next(), ids.next()], [Some(10), Some(15)]);
    assert_eq!(ids.rev().collect::<Vec<_>>(), [30, 20]);
}

#[test]
fn threads_that_take_their_first_views_together_share_one_mapping() {
    let fixture = Fixture::simple(300, 1);
    for _ in 0..5 {
        let dataset = tablecast::open(fixture.directory.path()).unwrap();
        let start = std::sync::Barrier::new(8);
        let take = || {
            start.wait();
            dataset.view().unwrap()
        };
        let views = std::thread::scope(|scope| {
            [(); 8].map(|()| scope.spawn(take)).map(|thread| thread.join().unwrap())
        });
        assert!(views.iter().all(|view| std::ptr::eq(view.schema(), views[0].schema())));
    }
}

#[test]
fn waits_end_when_the_copy_gets_there_and_time_out_otherwise() {
    let mut fixture = Fixture::empty(1);
    let dataset = fixture.dataset.clone();
    assert_eq!(
        dataset.wait_for_version(version(1), Duration::from_millis(5)).unwrap_err().kind(),
        ErrorKind::Timeout
    );
    std::thread::scope(|scope| {
        let by_version = scope.spawn(|| dataset.wait_for_version(version(2), PATIENCE).unwrap());
        let by_lsn =
            scope.spawn(|| dataset.wait_for_lsn("0/A0".parse::<Lsn>().unwrap(), PATIENCE).unwrap());
        fixture::load(&mut fixture.volume, &Schema { tables: vec![simple()] }, &[vec![]], 1)
            .unwrap();
        fixture.publish();
        fixture.publish();
        assert_eq!(by_version.join().unwrap().version(), version(2));
        fixture.publish();
        assert_eq!(
            dataset.wait_for_lsn(0xa0, Duration::ZERO).unwrap_err().kind(),
            ErrorKind::Timeout
        );
        fixture.volume.advance(0xa0, 0);
        assert_eq!(by_lsn.join().unwrap().version(), version(3));
    });
}

struct Woken(AtomicBool);

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Ordering::SeqCst);
    }
}

/// Runs a future that must be pending until `event`, polling it only when it is woken.
fn finish_after<T>(future: impl Future<Output = T> + Send, event: impl FnOnce()) -> T {
    let (woken, mut future) = (Arc::new(Woken(false.into())), std::pin::pin!(future));
    let waker = woken.clone().into();
    let mut context = Context::from_waker(&waker);
    let mut outcome = future.as_mut().poll(&mut context);
    event();
    wait_until("the future to finish", PATIENCE, || {
        if outcome.is_pending() && woken.0.swap(false, Ordering::SeqCst) {
            outcome = future.as_mut().poll(&mut context);
        }
        outcome.is_ready()
    });
    let Poll::Ready(value) = outcome else { unreachable!() };
    value
}

#[test]
fn tasks_wait_without_blocking() {
    let mut fixture = Fixture::simple(1, 1);
    let dataset = fixture.dataset.clone();
    let view = finish_after(dataset.wait_for_version_async(version(2), PATIENCE), || {
        _ = fixture.publish()
    });
    assert_eq!(view.unwrap().version(), version(2));
    finish_after(dataset.wait_for_lsn_async(77, Duration::MAX), || fixture.volume.advance(77, 0))
        .unwrap();
    let late = finish_after(dataset.wait_for_lsn_async(78, Duration::from_millis(30)), || {});
    assert_eq!(late.unwrap_err().kind(), ErrorKind::Timeout);
    let update = finish_after(dataset.watch(["t"]).unwrap().next_async(), || {
        fixture.insert(&["5", "new"]);
        fixture.publish();
    });
    assert_eq!(update.unwrap().changes().count(), 1);
}

/// A waker that stalls the thread which drops it, from the first meeting until the second.
struct Stall(Arc<std::sync::Barrier>);

impl Wake for Stall {
    fn wake(self: Arc<Self>) {}
}

impl Drop for Stall {
    fn drop(&mut self) {
        self.0.wait();
        self.0.wait();
    }
}

#[test]
fn a_child_can_wait_although_it_was_forked_while_a_task_went_to_sleep() {
    fixture::in_own_process(&[], || {
        let fixture = Fixture::simple(1, 1);
        let (dataset, meeting) = (&fixture.dataset, Arc::new(std::sync::Barrier::new(2)));
        let status = std::thread::scope(|scope| {
            scope.spawn(|| {
                let mut task = std::pin::pin!(dataset.wait_for_lsn_async(9, PATIENCE));
                // The second poll drops the first one's waker, with the sleepers locked.
                for waker in [Arc::new(Stall(meeting.clone())).into(), Waker::noop().clone()] {
                    assert!(task.as_mut().poll(&mut Context::from_waker(&waker)).is_pending());
                }
            });
            meeting.wait();
            let mut status = -1;
            // SAFETY: the child only waits on the dataset, and exits without the parent's clean-up.
            unsafe {
                let child = libc::fork();
                if child == 0 {
                    libc::alarm(PATIENCE.as_secs() as u32);
                    let task = dataset.wait_for_lsn_async(9, Duration::from_millis(30));
                    libc::_exit(finish_after(task, || {}).is_ok().into());
                }
                libc::waitpid(child, &mut status, 0);
            }
            meeting.wait();
            status
        });
        assert_eq!(status, 0);
    });
}

#[test]
fn a_watch_reports_the_net_changes_of_its_tables_only() {
    let mut fixture = Fixture::empty(1);
    let schema = Schema {
        tables: vec![simple(), table("other", &[("id", INT), ("body", TEXT)], &[0], &[])],
    };
    fixture::load(&mut fixture.volume, &schema, &[vec![simple_row(1, "a")], vec![]], 1).unwrap();
    fixture.publish();
    assert_eq!(fixture.dataset.watch(["absent"]).unwrap_err().kind(), ErrorKind::UnknownName);
    let mut watch = fixture.dataset.watch(["t"]).unwrap();

    fixture.volume.insert(1, &simple_row(1, "elsewhere")).unwrap();
    fixture.publish();
    assert!(watch.next_timeout(Duration::ZERO).unwrap().is_none());
    for body in ["b", "c"] {
        fixture.volume.update(0, None, &simple_row(1, body)).unwrap();
        fixture.publish();
    }
    let update = watch.next().unwrap().unwrap();
    let [change] = update.changes().map(Result::unwrap).collect::<Vec<_>>()[..] else { panic!() };
    assert_eq!((change.key().unwrap(), update.view.version()), (vec![Cell::Int(1)], version(4)));
    assert_eq!([change.old, change.new].map(|row| texts(row.unwrap())), [["1", "a"], ["1", "c"]]);

    fixture::load(&mut fixture.volume, &schema, &[vec![simple_row(1, "c")], vec![]], 1).unwrap();
    fixture.publish();
    assert!(
        watch.next_timeout(Duration::ZERO).unwrap().is_none(),
        "a reload of the same rows changes nothing"
    );
}

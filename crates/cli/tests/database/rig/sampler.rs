//! A reader that keeps what it saw.

use std::{
    collections::BTreeMap,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering},
    },
    thread::{self, JoinHandle},
    time::Duration,
};

use tablecast::{Dataset, Version, View};

/// Reads every version of a copy that it can catch, on a thread of its own.
pub struct Sampler<T> {
    stop: Arc<AtomicBool>,
    samples: Arc<Mutex<BTreeMap<Version, T>>>,
    thread: JoinHandle<()>,
}

impl<T: Send + 'static> Sampler<T> {
    pub fn start(copy: Dataset, read: impl Fn(&View) -> T + Send + 'static) -> Self {
        let (stop, samples) =
            (Arc::new(AtomicBool::new(false)), Arc::new(Mutex::new(BTreeMap::new())));
        let (stopped, taken) = (stop.clone(), samples.clone());
        let thread = thread::spawn(move || {
            let mut last = None;
            loop {
                let is_last = stopped.load(Ordering::Relaxed);
                let view = copy.view().unwrap();
                assert!(Some(view.version()) >= last, "the copy went back to {}", view.version());
                if last.replace(view.version()) != last {
                    let sample = read(&view);
                    taken.lock().unwrap().insert(view.version(), sample);
                }
                if is_last || Arc::strong_count(&stopped) == 1 {
                    return;
                }
                thread::sleep(Duration::from_millis(1));
            }
        });
        Self { stop, samples, thread }
    }

    pub fn count(&self) -> usize {
        self.samples.lock().unwrap().len()
    }

    pub fn finish(self) -> BTreeMap<Version, T> {
        self.stop.store(true, Ordering::Relaxed);
        self.thread.join().unwrap();
        std::mem::take(&mut self.samples.lock().unwrap())
    }
}

//! Waiting for conditions, and for several VMs in parallel.

use std::time::{Duration, Instant};
use std::{panic, thread};

const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// Returns once `is_done` is true or `timeout` has elapsed.
pub fn poll_until(timeout: Duration, mut is_done: impl FnMut() -> bool) {
    let deadline = Instant::now() + timeout;
    while !is_done() && Instant::now() < deadline {
        thread::sleep(POLL_INTERVAL);
    }
}

/// Returns the results of `task` in the order of `items`. Each item gets a thread, because the tasks mostly block.
pub fn run_in_parallel<T: Sync, R: Send>(items: &[T], task: impl Fn(&T) -> R + Sync) -> Vec<R> {
    thread::scope(|scope| {
        let handles: Vec<_> = items.iter().map(|item| scope.spawn(|| task(item))).collect();
        let mut results = Vec::new();
        for handle in handles {
            results.push(handle.join().unwrap_or_else(|payload| panic::resume_unwind(payload)));
        }
        results
    })
}

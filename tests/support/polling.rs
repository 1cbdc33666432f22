//! Waits for a condition of a running server.

use std::time::{Duration, Instant};

pub const TIMEOUT: Duration = Duration::from_mins(3);
pub const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// Polls `is_done` until it returns true. After [`TIMEOUT`], panics with `description` and the result of `read_log`.
#[track_caller]
pub fn poll_until(description: &str, mut is_done: impl FnMut() -> bool, read_log: impl Fn() -> String) {
    let deadline = Instant::now() + TIMEOUT;
    while !is_done() {
        assert!(
            Instant::now() < deadline,
            "timed out waiting for {description:?}:\n{}",
            read_log()
        );
        std::thread::sleep(POLL_INTERVAL);
    }
}

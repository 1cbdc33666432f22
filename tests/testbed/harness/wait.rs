//! Polling with a timeout.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

/// Long enough for a machine under heavy load.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(420);
const POLL_INTERVAL: Duration = Duration::from_secs(1);

/// Calls `check` until it succeeds, and returns its value. `condition` describes the check in the log.
#[track_caller]
pub fn wait_until<T>(condition: &str, check: impl FnMut() -> Result<T>) -> T {
    wait_with_timeout(DEFAULT_TIMEOUT, condition, check)
}

/// Like [`wait_until`], but panics with the last error of `check` after `timeout`.
#[track_caller]
pub fn wait_with_timeout<T>(timeout: Duration, condition: &str, mut check: impl FnMut() -> Result<T>) -> T {
    let start_time = Instant::now();
    loop {
        match check() {
            Ok(value) => {
                eprintln!("{:4} s until {condition}", start_time.elapsed().as_secs());
                return value;
            }
            Err(error) if start_time.elapsed() > timeout => {
                let seconds = timeout.as_secs();
                panic!("timed out after {seconds} s waiting until {condition}: {error:#}")
            }
            Err(_) => thread::sleep(POLL_INTERVAL),
        }
    }
}

/// Fails unless `output` contains every text in `expected`.
pub fn ensure_contains_all(output: &str, expected: &[&str]) -> Result<()> {
    for text in expected {
        ensure!(output.contains(text), "expected {text:?} in:\n{output}");
    }
    Ok(())
}

/// Returns the `Ok` value of `result`, or panics with the error's message.
#[track_caller]
pub fn assert_success<T>(result: Result<T>) -> T {
    match result {
        Ok(value) => value,
        Err(error) => panic!("{error:#}"),
    }
}

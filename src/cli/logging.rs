//! Prints `tracing` events on standard error: `info` and above as plain lines, and `debug` with `--verbose`.
//!
//! Each line is written before the logging call returns. After [`start_server_log`], lines get a timestamp and are
//! written by a background thread instead, so that a blocked standard error never delays a request.

use std::fmt;
use std::io::{self, Write};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::time::{Duration, Instant};

use time::OffsetDateTime;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::{Format, Full, Writer};
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields};
use tracing_subscriber::layer::{Layer, SubscriberExt};
use tracing_subscriber::registry::LookupSpan;
use tracing_subscriber::util::SubscriberInitExt;

use crate::project::DIAGNOSTICS_TARGET;

/// Further lines are dropped and counted.
const MAX_QUEUED_LINES: usize = 10_000;
const FLUSH_TIMEOUT: Duration = Duration::from_secs(1);
const FLUSH_POLL_INTERVAL: Duration = Duration::from_millis(5);

/// Set by [`start_server_log`].
static SERVER_LOG: OnceLock<LogQueue> = OnceLock::new();

pub fn init_logging(is_verbose: bool) {
    let max_level = if is_verbose { Level::DEBUG } else { Level::INFO };
    // Events from libraries could contain request bodies or keys.
    let filter = Targets::new().with_target(env!("CARGO_CRATE_NAME"), max_level);
    let format = tracing_subscriber::fmt::format()
        .without_time()
        .with_level(is_verbose)
        .with_target(is_verbose);
    let message_layer = tracing_subscriber::fmt::layer()
        .with_writer(|| LogWriter)
        .log_internal_errors(false)
        .event_format(LineFormat(format))
        .with_filter(filter);
    // Diagnostics contain ANSI styles, which `anstream` removes unless standard error is a terminal.
    let diagnostic_layer = tracing_subscriber::fmt::layer()
        .with_writer(anstream::stderr)
        .with_ansi_sanitization(false)
        .log_internal_errors(false)
        .without_time()
        .with_level(false)
        .with_target(false)
        .with_filter(Targets::new().with_target(DIAGNOSTICS_TARGET, Level::WARN));
    tracing_subscriber::registry()
        .with(message_layer)
        .with(diagnostic_layer)
        .init();
}

/// Switches to timestamped, non-blocking output for the rest of the process.
pub fn start_server_log() -> FlushGuard {
    let queue = SERVER_LOG.get_or_init(|| {
        let (sender, receiver) = sync_channel(MAX_QUEUED_LINES);
        std::thread::spawn(|| SERVER_LOG.wait().write_queued_lines(receiver));
        LogQueue {
            sender,
            queued_count: AtomicUsize::new(0),
            dropped_count: AtomicUsize::new(0),
        }
    });
    FlushGuard(queue)
}

/// On drop, waits up to [`FLUSH_TIMEOUT`] until the queued lines have been written.
#[must_use]
pub struct FlushGuard(&'static LogQueue);

impl Drop for FlushGuard {
    fn drop(&mut self) {
        let deadline = Instant::now() + FLUSH_TIMEOUT;
        while self.0.queued_count.load(Relaxed) > 0 && Instant::now() < deadline {
            std::thread::sleep(FLUSH_POLL_INTERVAL);
        }
    }
}

struct LogQueue {
    sender: SyncSender<Vec<u8>>,
    queued_count: AtomicUsize,
    dropped_count: AtomicUsize,
}

impl LogQueue {
    fn push_line(&self, line: &[u8]) {
        self.queued_count.fetch_add(1, Relaxed);
        if self.sender.try_send(line.into()).is_err() {
            self.queued_count.fetch_sub(1, Relaxed);
            self.dropped_count.fetch_add(1, Relaxed);
        }
    }

    fn write_queued_lines(&self, receiver: Receiver<Vec<u8>>) {
        for mut line in receiver {
            let dropped_count = self.dropped_count.swap(0, Relaxed);
            if dropped_count > 0 {
                let notice = format!("(dropped {dropped_count} log lines: standard error is read too slowly)\n");
                line.extend(notice.as_bytes());
            }
            // The server continues if standard error is closed.
            let _ = io::stderr().write_all(&line);
            self.queued_count.fetch_sub(1, Relaxed);
        }
    }
}

/// Receives each event as one complete line.
struct LogWriter;

impl Write for LogWriter {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        match SERVER_LOG.get() {
            Some(queue) => queue.push_line(line),
            None => io::stderr().write_all(line)?,
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Prefixes the wrapped format with the UTC time, if the server log has been started.
struct LineFormat(Format<Full, ()>);

impl<S, N> FormatEvent<S, N> for LineFormat
where
    S: Subscriber + for<'a> LookupSpan<'a>,
    N: for<'a> FormatFields<'a> + 'static,
{
    fn format_event(&self, context: &FmtContext<S, N>, mut writer: Writer, event: &Event) -> fmt::Result {
        if SERVER_LOG.get().is_some() {
            let (hour, minute, second) = OffsetDateTime::now_utc().to_hms();
            write!(writer, "{hour:02}:{minute:02}:{second:02}Z ")?;
        }
        self.0.format_event(context, writer, event)
    }
}

//! Prevents idle and slow connections from exhausting the server's resources.
//!
//! The time since the last completed write detects a silent client, a slow request, a stalled handshake and an unread
//! download alike. A connection is closed when that time exceeds [`IDLE_TIMEOUT`], or when the pool is full and no other
//! connection has been idle for longer. A limit per client address would penalize many machines behind one router.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::task::JoinHandle;
use tracing::debug;

use crate::files;

const IDLE_TIMEOUT: Duration = Duration::from_mins(1);
/// Limits the memory that clients can consume.
const MAX_CONNECTIONS: u64 = 2048;
/// For state files, site files and dnsmasq.
const RESERVED_FILE_DESCRIPTORS: u64 = 64;
/// A download holds a socket and a file.
const FILE_DESCRIPTORS_PER_CONNECTION: u64 = 2;
/// At shutdown, the server does not wait for a connection that has been idle for this long.
const DRAIN_IDLE_TIME: Duration = Duration::from_millis(500);
const DRAIN_TIMEOUT: Duration = Duration::from_secs(3);
const DRAIN_POLL_INTERVAL: Duration = Duration::from_millis(50);

pub struct ConnectionPool {
    connections: Vec<Connection>,
    capacity: usize,
    start_time: Instant,
}

struct Connection {
    activity: Arc<Activity>,
    task: JoinHandle<()>,
}

impl ConnectionPool {
    /// Raises the limit on open files, and returns a pool whose capacity fits that limit.
    pub fn create_pool() -> Self {
        let available_descriptors = files::raise_open_file_limit().saturating_sub(RESERVED_FILE_DESCRIPTORS);
        let capacity = (available_descriptors / FILE_DESCRIPTORS_PER_CONNECTION).clamp(1, MAX_CONNECTIONS);
        Self {
            connections: Vec::new(),
            capacity: capacity as usize,
            start_time: Instant::now(),
        }
    }

    /// Spawns `handle_stream` for `stream`. If the pool is full, first closes the connection with the longest idle time.
    pub async fn add_connection<F>(&mut self, stream: TcpStream, handle_stream: impl FnOnce(MonitoredStream) -> F)
    where
        F: Future<Output = ()> + Send + 'static,
    {
        if self.is_full() {
            self.close_idle_connections();
        }
        if self.is_full() {
            self.evict_connection().await;
        }
        let activity = Arc::new(Activity {
            start_time: self.start_time,
            last_write_micros: AtomicU64::default(),
        });
        activity.record_write();
        let task = tokio::spawn(handle_stream(MonitoredStream {
            stream,
            activity: activity.clone(),
        }));
        self.connections.push(Connection { activity, task });
    }

    /// Closes the connections that have exceeded [`IDLE_TIMEOUT`], and removes finished ones from the pool.
    pub fn close_idle_connections(&mut self) {
        let now = self.start_time.elapsed();
        self.connections.retain(|Connection { activity, task }| {
            if now.saturating_sub(activity.get_last_write_time()) > IDLE_TIMEOUT {
                task.abort();
            }
            !task.is_finished()
        });
    }

    /// Waits up to [`DRAIN_TIMEOUT`] for responses that are being sent. Does not wait for idle connections.
    pub async fn drain_connections(self) {
        let is_active = |Connection { activity, task }: &Connection| {
            !task.is_finished() && activity.get_last_write_time() + DRAIN_IDLE_TIME > self.start_time.elapsed()
        };
        let deadline = Instant::now() + DRAIN_TIMEOUT;
        while self.connections.iter().any(is_active) && Instant::now() < deadline {
            tokio::time::sleep(DRAIN_POLL_INTERVAL).await;
        }
    }

    fn is_full(&self) -> bool {
        self.connections.len() >= self.capacity
    }

    async fn evict_connection(&mut self) {
        let oldest_index = (0..self.connections.len())
            .min_by_key(|index| self.connections[*index].activity.get_last_write_time())
            .expect("the capacity is at least 1");
        debug!(capacity = self.capacity, "evicting the longest-idle connection");
        let Connection { task, .. } = self.connections.swap_remove(oldest_index);
        task.abort();
        // The task's file descriptors are closed only after it has finished.
        let _ = task.await;
    }
}

/// The time of a connection's last write, relative to the pool's `start_time`.
struct Activity {
    start_time: Instant,
    last_write_micros: AtomicU64,
}

impl Activity {
    fn record_write(&self) {
        let elapsed_micros = self.start_time.elapsed().as_micros() as u64;
        self.last_write_micros.store(elapsed_micros, Relaxed);
    }

    fn get_last_write_time(&self) -> Duration {
        Duration::from_micros(self.last_write_micros.load(Relaxed))
    }
}

/// A stream that records the time of each completed write.
pub struct MonitoredStream {
    pub stream: TcpStream,
    activity: Arc<Activity>,
}

impl AsyncRead for MonitoredStream {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(context, buffer)
    }
}

impl AsyncWrite for MonitoredStream {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        slices: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        let result = Pin::new(&mut self.stream).poll_write_vectored(context, slices);
        if result.is_ready() {
            self.activity.record_write();
        }
        result
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}

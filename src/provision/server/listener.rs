//! Accepts connections, and serves HTTP on each. A connection uses TLS if it starts with a TLS handshake.

use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpSocket};
use tokio::signal::unix::{SignalKind, signal};
use tokio_rustls::TlsAcceptor;
use tracing::{debug, info, warn};

use super::assets;
use super::connections::{ConnectionPool, MonitoredStream};
use super::context::ServerContext;
use super::request::ClientInfo;
use super::routes::handle_request;

/// The first byte of a TLS handshake. No HTTP request starts with it.
const TLS_HANDSHAKE_BYTE: u8 = 0x16;
/// Large, because all machines of a rack connect at once when it is powered on.
const LISTEN_BACKLOG: u32 = 4096;
const IDLE_CHECK_INTERVAL: Duration = Duration::from_secs(1);
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(100);

pub fn bind_listener(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = match address {
        SocketAddr::V4(_) => TcpSocket::new_v4()?,
        SocketAddr::V6(_) => TcpSocket::new_v6()?,
    };
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(LISTEN_BACKLOG)
}

/// Installs handlers for SIGTERM and SIGINT, and returns a future that completes on either.
pub fn register_shutdown_signal() -> io::Result<impl Future<Output = ()>> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

/// Accepts connections until `shutdown` completes, and then drains them.
pub async fn accept_connections(server: Arc<ServerContext>, listener: TcpListener, shutdown: impl Future<Output = ()>) {
    let mut pool = ConnectionPool::create_pool();
    let mut idle_check = tokio::time::interval(IDLE_CHECK_INTERVAL);
    let mut shutdown = pin!(shutdown);
    loop {
        tokio::select! {
            () = &mut shutdown => break,
            _ = idle_check.tick() => pool.close_idle_connections(),
            accepted = listener.accept() => match accepted {
                Ok((stream, peer)) => {
                    let server = server.clone();
                    pool.add_connection(stream, move |stream| handle_connection(server, stream, peer)).await;
                }
                Err(error) => {
                    warn!("cannot accept a connection: {error}");
                    tokio::time::sleep(ACCEPT_RETRY_DELAY).await;
                }
            }
        }
    }
    drop(listener);
    pool.drain_connections().await;
}

async fn handle_connection(server: Arc<ServerContext>, stream: MonitoredStream, peer: SocketAddr) {
    // Clients routinely disconnect, so an error is not logged by default.
    if let Err(error) = serve_connection(&server, stream, peer).await {
        debug!(%peer, %error, "connection failed");
    }
}

async fn serve_connection(server: &ServerContext, monitored: MonitoredStream, peer: SocketAddr) -> io::Result<()> {
    monitored.stream.set_nodelay(true)?;
    // An IPv6 wildcard socket reports IPv4 addresses as IPv4-mapped IPv6 addresses.
    let socket_address = monitored.stream.local_addr()?;
    let local_address = SocketAddr::new(socket_address.ip().to_canonical(), socket_address.port());
    let mut first_byte = [0];
    monitored.stream.peek(&mut first_byte).await?;
    let client = ClientInfo {
        address: peer.ip().to_canonical(),
        server_address: server.settings.advertised_address.unwrap_or(local_address),
        uses_tls: first_byte == [TLS_HANDSHAKE_BYTE],
    };
    if !client.uses_tls {
        return serve_http(server, &client, monitored).await;
    }
    let acceptor = TlsAcceptor::from(server.get_snapshot().get_tls_config(client.server_address));
    // The TLS state is boxed, so that it does not enlarge the future of a plain connection.
    match Box::pin(acceptor.accept(monitored)).await {
        Ok(tls_stream) => serve_http(server, &client, Box::new(tls_stream)).await,
        Err(error) => {
            info!("TLS handshake with {} failed: {error}", client.address);
            Ok(())
        }
    }
}

async fn serve_http(
    server: &ServerContext,
    client: &ClientInfo,
    stream: impl AsyncRead + AsyncWrite + Unpin,
) -> io::Result<()> {
    let service = service_fn(|request| async {
        // No route reads a request body.
        let response = handle_request(server, client, request.map(drop)).await;
        Ok::<_, Infallible>(response)
    });
    let mut builder = http1::Builder::new();
    // GRUB recognizes `Content-Length` only in title case.
    builder.title_case_headers(true).max_buf_size(assets::CHUNK_SIZE);
    let connection = builder.serve_connection(TokioIo::new(stream), service);
    connection.await.map_err(io::Error::other)
}

//! Routes requests, and handles the boot paths. The boot paths and `/assets` are compatible with Matchbox's.

use hyper::body::Bytes;
use hyper::{Method, Request, StatusCode};
use tracing::debug;

use super::context::ServerContext;
use super::request::{ClientInfo, RequestContext};
use super::response::{HTML, HttpError, HttpResponse, HttpResult, JSON, TEXT, create_response};
use super::{assets, installer_api, status};
use crate::model::network::get_family_name;
use crate::provision::boot_script::BootLoader;
use crate::provision::boot_target::BootTarget;
use crate::provision::install_state::Rejection;
use crate::site::Arch;

const STATUS_PAGE: &str = include_str!("status.html");

pub async fn handle_request(server: &ServerContext, client: &ClientInfo, request: Request<()>) -> HttpResponse {
    let uri = request.uri().clone();
    // The query is omitted: an installer's failure reason could contain a key.
    debug!(method = %request.method(), path = ?uri.path(), client = %client.address, "received request");
    let snapshot = server.get_snapshot();
    let context = RequestContext {
        server,
        client,
        snapshot: &snapshot,
        uri: &uri,
    };
    route_request(&context, request).await.unwrap_or_else(|error| {
        context.log_rejection(&error.reason);
        error.into_response()
    })
}

/// Large futures are boxed, so that the boot paths do not pay for their size.
async fn route_request(context: &RequestContext<'_>, request: Request<()>) -> HttpResult {
    match (context.uri.path(), request.method()) {
        ("/report", &Method::POST) => installer_api::handle_report(context),
        ("/report", _) => Err(create_method_error(Method::POST)),
        ("/config", &Method::GET) => Box::pin(installer_api::serve_config(context)).await,
        // A HEAD request would consume the single-use config.
        ("/config", _) => Err(create_method_error(Method::GET)),
        (_, method) if method != Method::GET && method != Method::HEAD => Err(create_method_error(Method::GET)),
        ("/boot.ipxe" | "/boot.ipxe.0", _) => Ok(serve_chain_script(context, BootLoader::Ipxe)),
        ("/ipxe", _) => Ok(serve_boot_script(context, BootLoader::Ipxe)),
        ("/grub", _) if context.get_parameter("mac").is_some() => Ok(serve_boot_script(context, BootLoader::Grub)),
        ("/grub", _) => Ok(serve_chain_script(context, BootLoader::Grub)),
        ("/ignition", _) => serve_installer_config(context),
        ("/", _) => Ok(create_response(HTML, STATUS_PAGE)),
        ("/status.json", _) => Ok(create_response(JSON, status::get_status(context.server).await)),
        ("/healthz", _) => Ok(create_response(TEXT, "ok\n")),
        (path, _) if let Some(asset_path) = path.strip_prefix("/assets/") => {
            let directory = &context.server.settings.asset_directory;
            Box::pin(assets::serve_asset(directory, asset_path, request)).await
        }
        _ => Err(HttpError::from_status(StatusCode::NOT_FOUND, "the path does not exist")),
    }
}

fn create_method_error(expected: Method) -> HttpError {
    let reason = format!("unsupported method; expected {expected}");
    HttpError::from_status(StatusCode::METHOD_NOT_ALLOWED, reason)
}

fn serve_chain_script(context: &RequestContext, loader: BootLoader) -> HttpResponse {
    create_response(TEXT, loader.render_chain_script(context.client.server_address))
}

/// Responds to any error with the local boot script, so that the machine continues to its disk.
fn serve_boot_script(context: &RequestContext, loader: BootLoader) -> HttpResponse {
    let script = start_live_boot(context, loader).unwrap_or_else(|error| {
        context.log_rejection(&format!("{}; booting from disk", error.reason));
        loader.get_local_boot_script().into()
    });
    create_response(TEXT, script)
}

/// Records that the requested machine is booting, and returns its live boot script.
fn start_live_boot(context: &RequestContext, loader: BootLoader) -> HttpResult<Bytes> {
    let (index, target) = context.find_target()?;
    check_compatibility(context, target)?;
    context.update_state(target, |state, now| Ok(state.start_boot(target.disk.as_ref(), now)?))?;
    let server_address = context.client.server_address;
    Ok(context.snapshot.get_boot_script(index, loader, server_address))
}

/// Detects a wrong architecture or address family, which would otherwise be visible only on the machine's console.
fn check_compatibility(context: &RequestContext, target: &BootTarget) -> HttpResult<()> {
    let expected_arch = target.release.arch;
    let actual_arch = match context.get_parameter("arch").as_deref() {
        // The BIOS build of iPXE reports i386 on every PC.
        Some("i386" | "x86_64") => Arch::Amd64,
        Some("arm64") => Arch::Arm64,
        _ => expected_arch,
    };
    if actual_arch != expected_arch {
        return Err(HttpError::create_retryable(format!(
            "the firmware reports {actual_arch}, but the site specifies {expected_arch}"
        )));
    }
    let server_ip = context.client.server_address.ip();
    let mut addresses = target.list_addresses();
    if !addresses.any(|address| address.is_ipv4() == server_ip.is_ipv4()) {
        let family = get_family_name(server_ip);
        return Err(HttpError::create_retryable(format!(
            "the machine has no {family} address from which to reach {server_ip}"
        )));
    }
    Ok(())
}

/// Accepts any client address, since the live system has an address from DHCP.
fn serve_installer_config(context: &RequestContext) -> HttpResult {
    let (index, target) = context.find_target()?;
    context.update_state(target, |state, now| {
        let result = state.check_armed(target.disk.as_ref(), now);
        result.map_err(|error| Rejection::NotArmed(error).into())
    })?;
    let server_address = context.client.server_address;
    let config = context.snapshot.get_installer_config(index, server_address);
    Ok(create_response(JSON, config))
}

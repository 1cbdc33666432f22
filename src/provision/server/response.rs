//! Successful and failed HTTP responses.

use std::fmt::Display;

use http_body_util::{Either, Full};
use hyper::body::Bytes;
use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::{Response, StatusCode};
use tower_http::services::fs::ServeFileSystemResponseBody;

use crate::provision::install_state::Rejection;

pub const TEXT: &str = "text/plain; charset=utf-8";
pub const JSON: &str = "application/json";
pub const HTML: &str = "text/html; charset=utf-8";

pub type HttpResponse = Response<Either<Full<Bytes>, ServeFileSystemResponseBody>>;
pub type HttpResult<T = HttpResponse> = Result<T, HttpError>;

pub fn create_response(media_type: &'static str, body: impl Into<Bytes>) -> HttpResponse {
    let mut response = Response::new(Either::Left(Full::new(body.into())));
    let content_type = HeaderValue::from_static(media_type);
    response.headers_mut().insert(CONTENT_TYPE, content_type);
    response
}

/// A rejected request. `reason` is both logged and sent to the client.
pub struct HttpError {
    status: StatusCode,
    pub reason: String,
}

impl HttpError {
    pub fn from_status(status: StatusCode, reason: impl Display) -> Self {
        Self {
            status,
            reason: reason.to_string(),
        }
    }

    /// Uses status 503, since Ignition retries after a 5xx status and fails on any 4xx status.
    pub fn create_retryable(reason: impl Display) -> Self {
        Self::from_status(StatusCode::SERVICE_UNAVAILABLE, reason)
    }

    pub fn into_response(self) -> HttpResponse {
        let mut response = create_response(TEXT, self.reason + "\n");
        *response.status_mut() = self.status;
        response
    }
}

/// `ignition/installer/install.sh` depends on these status codes, including the copies that older builds exported.
impl From<Rejection> for HttpError {
    fn from(rejection: Rejection) -> Self {
        let status = match rejection {
            // The installer retries.
            Rejection::NotArmed(_) => return Self::create_retryable(rejection),
            // The installer reboots without writing the disk, or stops repeating its report.
            Rejection::NotArmedWithDiskInUse(_)
            | Rejection::DeviceMismatch { .. }
            | Rejection::DiskInUse { .. }
            | Rejection::EtcdDataAtRisk { .. }
            | Rejection::NoInstallInProgress => StatusCode::CONFLICT,
            // The installer fails without writing the disk, and the machine keeps running for inspection.
            Rejection::ConfigAlreadyServed => StatusCode::GONE,
            Rejection::LabelConflict(_) => StatusCode::PRECONDITION_FAILED,
        };
        Self::from_status(status, rejection)
    }
}

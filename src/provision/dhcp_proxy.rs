//! Runs dnsmasq for `--proxy-dhcp`.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::thread::JoinHandle;

use anyhow::{Context, Result, bail};
use tempfile::NamedTempFile;
use tracing::debug;

use crate::diagnostic::Diagnostic;
use crate::site::Mac;

/// Terminates dnsmasq when standard input closes, which happens even if the server is killed. `PR_SET_PDEATHSIG` is
/// not sufficient: the kernel clears it when dnsmasq drops root privileges.
const SUPERVISOR_SCRIPT: &str = r#"PATH=$PATH:/usr/sbin:/sbin
dnsmasq --keep-in-foreground --log-facility=- --pid-file --conf-file="$1" 2>&1 &
exec >&-
read -r _
kill $!
wait"#;
/// dnsmasq logs this text once it is listening.
const READY_MESSAGE: &str = "started, version";

pub enum ProxyEvent<'a> {
    LogMessage(&'a str),
    /// A machine that is not in the site sent a PXE request.
    UnknownClient(Mac),
}

/// A running dnsmasq, which is terminated on drop.
pub struct DhcpProxy {
    /// The contents of dnsmasq's configuration file.
    pub config: String,
    supervisor: Child,
    log_reader: Option<JoinHandle<()>>,
    _config_file: NamedTempFile,
}

impl DhcpProxy {
    /// Starts dnsmasq with `config`, and returns once it is listening. Each later log line goes to `handle_event`.
    pub fn start_dnsmasq(config: String, handle_event: impl Fn(ProxyEvent) + Send + 'static) -> Result<Self> {
        let mut config_file = NamedTempFile::new().context("cannot create a configuration file for dnsmasq")?;
        config_file.write_all(config.as_bytes())?;
        debug!(config_path = %config_file.path().display(), "starting dnsmasq");
        let supervisor = Command::new("sh")
            .args(["-c", SUPERVISOR_SCRIPT, "sh"])
            .arg(config_file.path())
            .env("LC_ALL", "C")
            // In a separate process group, Ctrl-C cannot terminate the supervisor before dnsmasq.
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .context("cannot run sh")?;
        let mut proxy = Self {
            config,
            supervisor,
            log_reader: None,
            _config_file: config_file,
        };

        let stdout = BufReader::new(proxy.supervisor.stdout.take().expect("stdout is piped"));
        let byte_lines = stdout.split(b'\n').map_while(Result::ok);
        let mut lines = byte_lines.map(String::from_utf8_lossy_owned);
        wait_until_ready(&mut lines)?;
        proxy.log_reader = Some(std::thread::spawn(move || {
            for line in lines {
                handle_event(parse_log_line(&line));
            }
        }));
        Ok(proxy)
    }

    pub fn has_exited(&self) -> bool {
        self.log_reader.as_ref().is_none_or(JoinHandle::is_finished)
    }
}

impl Drop for DhcpProxy {
    fn drop(&mut self) {
        // `wait` first closes the supervisor's standard input.
        let _ = self.supervisor.wait();
    }
}

/// Consumes `lines` up to [`READY_MESSAGE`]. If dnsmasq exits first, fails with its output.
fn wait_until_ready(lines: &mut impl Iterator<Item = String>) -> Result<()> {
    let mut output = Vec::new();
    for line in lines {
        if line.contains(READY_MESSAGE) {
            return Ok(());
        }
        output.push(line);
    }
    let error = Diagnostic::create_error(format!("dnsmasq did not start:\n{}", output.join("\n").trim()));
    bail!(error.with_help("--proxy-dhcp requires root, the package dnsmasq, and UDP ports 67, 69 and 4011"));
}

/// Parses a line of the form `dnsmasq[PID]: MESSAGE`.
fn parse_log_line(line: &str) -> ProxyEvent<'_> {
    let message = line.split_once("]: ").map_or(line, |(_, message)| message).trim_end();
    if let Some(request) = message.strip_suffix(" proxy-ignored")
        && let Some(last_field) = request.rsplit(' ').next()
        && let Ok(mac) = last_field.parse()
    {
        return ProxyEvent::UnknownClient(mac);
    }
    ProxyEvent::LogMessage(message)
}

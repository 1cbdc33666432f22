//! Calls the functions of `ignition/push/session.sh` on a machine, through the user's `ssh` command.

use std::io::{self, BufRead, BufReader, Write};
use std::net::IpAddr;
use std::process::{Child, Command, ExitStatus, Output, Stdio};
use std::thread;

use crate::render::escape::escape_shell_word;

const SESSION_SCRIPT: &str = include_str!("../../ignition/push/session.sh");

/// ssh uses the first value of each option, so the user's options take precedence over these.
/// A multiplexed connection would survive a change that breaks new logins, so `ControlPath` is disabled.
const DEFAULT_OPTIONS: &str = "-l core -T -o ConnectTimeout=10 -o ServerAliveInterval=5 -o ControlPath=none";

/// Starts each line that `print_response` in the script writes.
const RESPONSE_PREFIX: &str = "firesteel:";

/// The exit code of ssh for its own errors. Any other code is the remote command's.
const CONNECTION_FAILED_EXIT_CODE: i32 = 255;

#[derive(Debug, thiserror::Error)]
pub enum SshError {
    /// The login failed or the connection was lost. The remote function may have run.
    #[error("cannot log in to {address}: {stderr}")]
    Unreachable { address: IpAddr, stderr: String },
    /// The remote function, `sudo` or the local command reported an error.
    #[error("{stderr}")]
    Failed { stderr: String },
    #[error("`{command}` failed with {status} and printed no error")]
    FailedWithoutOutput { command: String, status: ExitStatus },
    #[error("cannot run the ssh command with sh")]
    Io(#[from] io::Error),
}

pub struct SshClient {
    /// A shell command, like rsync's `-e` and `GIT_SSH_COMMAND`.
    pub command: String,
}

/// A remote function that is still running. Dropping this value terminates the function.
pub struct Session(Child);

impl Drop for Session {
    fn drop(&mut self) {
        // Closing the pipe also terminates an ssh that outlives its shell, and the remote function at its next write.
        drop(self.0.stdout.take());
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

impl SshClient {
    /// Runs `function` as root at `address`, and returns the lines of its response.
    pub fn call_function(&self, address: IpAddr, function: &str, arguments: &[&str]) -> Result<Vec<String>, SshError> {
        let output = self.spawn_call(address, function, arguments)?.wait_with_output()?;
        tracing::debug!("{function} on {address} ended with {}", output.status);
        if !output.status.success() {
            return Err(self.classify_failure(address, &output));
        }
        let stdout = String::from_utf8_lossy(&output.stdout);
        let response_lines = stdout.lines().filter_map(|line| line.strip_prefix(RESPONSE_PREFIX));
        Ok(response_lines.map(str::to_owned).collect())
    }

    /// Starts `function` as root at `address`, and returns once it has written its first response line.
    pub fn open_session(&self, address: IpAddr, function: &str) -> Result<Session, SshError> {
        let mut child = self.spawn_call(address, function, &[])?;
        let stdout = BufReader::new(child.stdout.as_mut().expect("stdout is piped"));
        let mut lines = stdout.split(b'\n').map_while(Result::ok);
        if lines.any(|line| line.starts_with(RESPONSE_PREFIX.as_bytes())) {
            return Ok(Session(child));
        }
        let output = child.wait_with_output()?;
        Err(self.classify_failure(address, &output))
    }

    fn spawn_call(&self, address: IpAddr, function: &str, arguments: &[&str]) -> io::Result<Child> {
        // The arguments can contain keys, so they are not logged, and are sent on standard input rather than in argv.
        tracing::debug!("calling {function} on {address} over SSH");
        let call = format_command_line([function].iter().chain(arguments));
        // The braces make a truncated call a syntax error.
        let script = format!("{SESSION_SCRIPT}\n{{ {call}; }} </dev/null\n");
        let shell_command = format!("{} {DEFAULT_OPTIONS} {address} sudo -n bash -s", self.command);
        let mut child = Command::new("sh")
            .args(["-c", &shell_command])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()?;
        let mut stdin = child.stdin.take().expect("stdin is piped");
        // A write error means that ssh has exited, and its exit status gives the reason.
        thread::spawn(move || stdin.write_all(script.as_bytes()));
        Ok(child)
    }

    fn classify_failure(&self, address: IpAddr, output: &Output) -> SshError {
        let stderr = String::from_utf8_lossy(&output.stderr).trim().replace('\r', "");
        if output.status.code() == Some(CONNECTION_FAILED_EXIT_CODE) {
            SshError::Unreachable { address, stderr }
        } else if stderr.is_empty() {
            SshError::FailedWithoutOutput {
                command: self.command.clone(),
                status: output.status,
            }
        } else {
            SshError::Failed { stderr }
        }
    }
}

/// Joins `words` into a shell command line, quoting each as necessary.
pub fn format_command_line<W: AsRef<str>>(words: impl IntoIterator<Item = W>) -> String {
    let escaped_words: Vec<_> = words.into_iter().map(|word| escape_shell_word(word.as_ref())).collect();
    escaped_words.join(" ")
}

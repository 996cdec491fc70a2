//! Child processes, ports and folders that go away with the test process, however it ends.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::net::{Ipv4Addr, SocketAddr, UdpSocket};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};

use parking_lot::Mutex;
use rustix::process::{Pid, Signal, kill_process};
use tokio::net::TcpSocket;

use crate::eventually;

/// A shell that waits on a pipe from us and then cleans up. The pipe closes even on `kill -9`, and statics are
/// never dropped, so `Drop` alone would not do.
struct Janitor(Child);

impl Janitor {
    fn new(script: &str, argument: impl AsRef<OsStr>) -> Self {
        let mut shell = Command::new("sh");
        shell.args(["-c", &format!("read -r _; {script}"), "janitor"]).arg(argument);
        // Its own process group keeps Ctrl-C from reaching it.
        shell.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).process_group(0);
        Self(shell.spawn().expect("sh starts"))
    }
}

impl Drop for Janitor {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// A temporary folder.
pub struct Scratch {
    folder: tempfile::TempDir,
    _janitor: Janitor,
}

impl Default for Scratch {
    fn default() -> Self {
        let folder = tempfile::Builder::new().prefix("flowtrace-").tempdir().expect("a temporary folder");
        // The pause lets the processes that write here die first.
        Self { _janitor: Janitor::new(r#"sleep 1; rm -rf "$1""#, folder.path()), folder }
    }
}

impl Scratch {
    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Writes a file in one step, so that no reader sees half of it.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        let draft = tempfile::NamedTempFile::new_in(self.folder.path()).unwrap();
        fs::write(&draft, content).unwrap();
        draft.persist(&path).unwrap();
        path
    }
}

/// A loopback TCP port that stays ours while its server is down.
pub struct Port {
    /// The UDP port of the same number is the lock that all test processes respect.
    claim: UdpSocket,
}

impl Port {
    pub fn reserve() -> Self {
        // Below the range from which the kernel gives ports to outgoing connections.
        const FIRST: u32 = 15_000;
        const COUNT: u32 = 15_000;
        static NEXT: AtomicU32 = AtomicU32::new(0);
        let offset = std::process::id() % 150 * 100;
        (0..COUNT)
            .find_map(|_| {
                let number = (FIRST + (offset + NEXT.fetch_add(1, Ordering::Relaxed)) % COUNT) as u16;
                let claim = UdpSocket::bind((Ipv4Addr::LOCALHOST, number)).ok()?;
                // Bound but never listening, so a child that inherits it for an instant cannot block our server.
                let probe = TcpSocket::new_v4().ok()?;
                probe.set_reuseaddr(true).ok()?;
                probe.bind(claim.local_addr().ok()?).ok()?;
                Some(Self { claim })
            })
            .expect("a free port")
    }

    pub fn address(&self) -> SocketAddr {
        self.claim.local_addr().unwrap()
    }

    pub fn number(&self) -> u16 {
        self.address().port()
    }
}

/// A long-running child whose output goes to a log file. Dropping it kills it.
pub struct Process {
    child: Mutex<(Child, Option<Janitor>)>,
    log: PathBuf,
}

impl Process {
    pub fn spawn(command: &mut Command, log: &Path) -> Self {
        let file = File::options().create(true).append(true).open(log).unwrap();
        command.stdin(Stdio::null()).stdout(file.try_clone().unwrap()).stderr(file).process_group(0);
        let child = command.spawn().unwrap_or_else(|error| panic!("{:?}: {error}", command.get_program()));
        let janitor = Janitor::new(r#"kill -9 "$1""#, child.id().to_string());
        Self { child: Mutex::new((child, Some(janitor))), log: log.into() }
    }

    pub fn id(&self) -> u32 {
        self.child.lock().0.id()
    }

    /// How it ended, if it has.
    pub fn status(&self) -> Option<ExitStatus> {
        let mut child = self.child.lock();
        let status = child.0.try_wait().unwrap();
        if status.is_some() {
            // Its id is free for another process now.
            child.1 = None;
        }
        status
    }

    pub async fn exited(&self) -> ExitStatus {
        eventually("a process to exit", || async { self.status().ok_or_else(|| tail(&self.log)) }).await
    }

    pub(crate) fn signal(&self, signal: Signal) {
        self.assert_running();
        kill_process(Pid::from_child(&self.child.lock().0), signal).unwrap();
    }

    pub fn assert_running(&self) {
        if let Some(status) = self.status() {
            panic!("{} ended with {status}:\n{}", self.log.display(), tail(&self.log));
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let (child, janitor) = self.child.get_mut();
        let _ = child.kill();
        *janitor = None;
        let _ = child.wait();
    }
}

pub(crate) fn read_log(log: &Path) -> String {
    String::from_utf8_lossy(&fs::read(log).unwrap_or_default()).into_owned()
}

pub(crate) fn tail(log: &Path) -> String {
    let log = read_log(log);
    let lines: Vec<_> = log.lines().collect();
    lines[lines.len().saturating_sub(80)..].join("\n")
}

/// What a command printed.
#[derive(Debug)]
pub struct Output {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    /// Standard output of a command that must have succeeded.
    #[track_caller]
    pub fn ok(self) -> String {
        assert!(self.status.success(), "{}:\n{}{}", self.status, self.stdout, self.stderr);
        self.stdout
    }

    /// Everything printed by a command that must have failed.
    #[track_caller]
    pub fn failed(self) -> String {
        assert!(!self.status.success(), "the command succeeded:\n{}{}", self.stdout, self.stderr);
        self.stdout + &self.stderr
    }
}

/// Runs a command to its end, from the top of the checkout unless it has a folder of its own.
pub async fn run(mut command: Command) -> Output {
    if command.get_current_dir().is_none() {
        command.current_dir(crate::root());
    }
    let program = command.get_program().to_owned();
    let output = tokio::process::Command::from(command).stdin(Stdio::null()).kill_on_drop(true).output().await;
    let output = output.unwrap_or_else(|error| panic!("{program:?}: {error}"));
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    Output { status: output.status, stdout: text(&output.stdout), stderr: text(&output.stderr) }
}

//! A real nats-server with JetStream.

use std::path::PathBuf;
use std::process::Command;

use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;

use crate::{Port, Process, Scratch, eventually, optional_program};

/// Its port and its streams last through restarts.
pub struct Nats {
    process: Option<Process>,
    program: PathBuf,
    flags: Vec<String>,
    port: Port,
    scratch: Scratch,
}

impl Nats {
    /// Starts a server with extra flags, such as `--user`. `None` means that the test is skipped.
    pub async fn start(flags: &[&str]) -> Option<Self> {
        let mut nats = Self {
            process: None,
            program: optional_program("nats-server")?,
            flags: flags.iter().map(|flag| flag.to_string()).collect(),
            port: Port::reserve(),
            scratch: Scratch::default(),
        };
        nats.restart().await;
        Some(nats)
    }

    pub fn url(&self) -> String {
        format!("nats://{}", self.port.address())
    }

    /// `kill -9`.
    pub fn kill(&mut self) {
        self.process = None;
    }

    /// SIGSTOP: connections stay open, and nothing is answered.
    pub fn pause(&self) {
        self.process.iter().for_each(|process| process.signal(rustix::process::Signal::STOP));
    }

    pub fn resume(&self) {
        self.process.iter().for_each(|process| process.signal(rustix::process::Signal::CONT));
    }

    pub async fn restart(&mut self) {
        self.kill();
        let mut command = Command::new(&self.program);
        command.args(["--jetstream", "--addr", "127.0.0.1", "--port", &self.port.number().to_string()]);
        command.arg("--store_dir").arg(self.scratch.path("store")).args(&self.flags);
        let process = Process::spawn(&mut command, &self.scratch.path("nats-server.log"));
        eventually("nats-server's greeting", || async {
            process.assert_running();
            let mut stream = TcpStream::connect(self.port.address()).await.map_err(|error| error.to_string())?;
            stream.read_u8().await.map_err(|error| error.to_string())
        })
        .await;
        self.process = Some(process);
    }
}

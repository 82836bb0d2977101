//! A running `cer serve`, and plain HTTP to it, for requests that no sound client would make.

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::Value;

use crate::harness::{CER, Desk, assert_close};

/// Identifiers of clients.
pub const ADA: &str = "Cer-Client: aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa";
pub const BO: &str = "Cer-Client: bbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbb";

pub const SQUARES: &str = "input x: secret[2] in 0 .. 9\noutput y = x @ x\n";

/// Its state is in `state`, and its log in `log`. It is killed when dropped.
pub struct Served {
    child: Child,
    pub url: String,
}

pub struct Reply {
    pub status: u16,
    pub body: Vec<u8>,
}

impl Reply {
    pub fn read(stream: &mut TcpStream) -> Self {
        let mut reader = BufReader::new(stream);
        let head: Vec<_> = (&mut reader).lines().map(Result::unwrap).take_while(|line| !line.is_empty()).collect();
        let length = head.iter().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
        let mut body = vec![0; length.unwrap_or(0)];
        reader.read_exact(&mut body).unwrap();
        Self { status: head[0].split(' ').nth(1).unwrap().parse().unwrap(), body }
    }

    #[track_caller]
    pub fn is(self, status: u16, words: &str) -> Self {
        let text = String::from_utf8_lossy(&self.body);
        assert!(self.status == status && text.contains(words), "{} {text:.300}", self.status);
        self
    }

    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap()
    }
}

/// Waits for something that another process does.
#[track_caller]
pub fn eventually(mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < Duration::from_secs(120), "it never came about");
        std::thread::sleep(Duration::from_millis(10));
    }
}

impl Served {
    pub fn start(desk: &Desk, bundle: &str, flags: &str) -> Self {
        let listen = if flags.contains("--listen") { "" } else { "--listen 0" };
        Self::by_shell(desk, &format!("exec \"$CER\" serve {bundle} --state state {listen} {flags}"))
    }

    /// The script ends by becoming the server.
    pub fn by_shell(desk: &Desk, script: &str) -> Self {
        let mut command = desk.prepare(Command::new("sh"), "-ec");
        command.arg(script).env("CER", CER).stdout(Stdio::piped()).stderr(File::create(desk.path("log")).unwrap());
        let mut child = command.spawn().unwrap();
        let line = BufReader::new(child.stdout.take().unwrap()).lines().next();
        let line = line.unwrap_or_else(|| panic!("{}", desk.text("log"))).unwrap();
        Self { url: line.strip_prefix("listening on ").unwrap().into(), child }
    }

    pub fn address(&self) -> &str {
        self.url.split_once("://").unwrap().1
    }

    pub fn terminate(&self) {
        assert!(Command::new("sh").arg("-c").arg(format!("kill {}", self.child.id())).status().unwrap().success());
    }

    pub fn exit_status(mut self) -> Option<i32> {
        self.child.wait().unwrap().code()
    }

    /// Announces a body of `length` bytes, and sends `start`. `line` is like `GET /healthz`.
    pub fn begin(&self, line: &str, headers: &[&str], length: usize, start: &[u8]) -> TcpStream {
        let mut stream = TcpStream::connect(self.address()).unwrap();
        let host = (!headers.iter().any(|header| header.starts_with("Host"))).then_some("Host: localhost");
        let headers: String = headers.iter().copied().chain(host).map(|header| format!("{header}\r\n")).collect();
        write!(stream, "{line} HTTP/1.1\r\n{headers}Content-Length: {length}\r\n\r\n").unwrap();
        // A refusal may cut it short.
        _ = stream.write_all(start);
        stream
    }

    pub fn ask(&self, line: &str, headers: &[&str], body: &[u8]) -> Reply {
        Reply::read(&mut self.begin(line, headers, body.len(), body))
    }

    /// The value on a line of `/metrics`.
    pub fn metric(&self, name: &str) -> u64 {
        let text = String::from_utf8(self.ask("GET /metrics", &[], b"").body).unwrap();
        text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')?.parse().ok()).unwrap_or(0)
    }
}

impl Drop for Served {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}

impl Desk {
    /// With the `bundle` of [`SQUARES`], its `keys`, which are Ada's, and a `query.ct` whose answer is 25.
    pub fn with_query() -> Self {
        let desk = Self::with_keys(SQUARES);
        desk.write("keys/client.id", &ADA["Cer-Client: ".len()..]);
        desk.ok("encrypt bundle --key keys/secret.key --input x=[3,4] -o query.ct");
        desk
    }

    #[track_caller]
    pub fn assert_25(&self, result: Reply) {
        self.write("result.ct", result.is(200, "CERciph").body);
        assert_close(&self.json("decrypt bundle --key keys/secret.key result.ct")["outputs"]["y"], &25.into(), 1e-3);
    }
}

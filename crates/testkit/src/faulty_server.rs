//! An HTTP server on loopback whose responses are truncated, infinite, slow or malformed.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::thread;
use std::time::Duration;

/// How the server responds to a request.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ResponseFault {
    /// Closes the connection without a response.
    ConnectionClosed,
    /// Sends bytes that are not HTTP.
    InvalidHttp,
    /// Sends fewer bytes than `Content-Length`.
    TruncatedBody,
    /// Streams an infinite body at full speed.
    InfiniteBody,
    /// Sends one byte every 20 ms, indefinitely.
    SlowBody,
    /// Keeps the connection open and sends nothing.
    NoResponse,
    /// Sends a well-formed response with this status and body.
    FixedResponse(u16, &'static str),
}

impl ResponseFault {
    /// The faults that a client detects without a timeout.
    pub const IMMEDIATE_FAULTS: [Self; 4] = [
        Self::ConnectionClosed,
        Self::InvalidHttp,
        Self::TruncatedBody,
        Self::InfiniteBody,
    ];
    /// The faults that only a timeout detects. Test them with a paused clock.
    pub const TIMEOUT_FAULTS: [Self; 2] = [Self::SlowBody, Self::NoResponse];

    /// Serves this fault until the process exits, and returns the listen address.
    pub fn start_server(self) -> SocketAddr {
        self.start_filtered_server(|_| true, "")
    }

    /// Serves this fault to requests whose request line satisfies `is_faulted`. Other requests get
    /// status 200 with `fallback_body`.
    pub fn start_filtered_server(
        self,
        is_faulted: fn(&str) -> bool,
        fallback_body: &'static str,
    ) -> SocketAddr {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        let serve_connection = move |stream: TcpStream| {
            let head = BufReader::new(&stream)
                .lines()
                .map_while(Result::ok)
                .take_while(|line| !line.is_empty());
            let is_faulted = Vec::from_iter(head)
                .first()
                .is_none_or(|line| is_faulted(line));
            let fault = if is_faulted {
                self
            } else {
                Self::FixedResponse(200, fallback_body)
            };
            fault.write_response(&stream)
        };
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                thread::spawn(move || serve_connection(stream));
            }
        });
        address
    }

    fn write_response(self, mut stream: &TcpStream) -> io::Result<()> {
        const OK_HEADER: &str = "HTTP/1.1 200 OK\r\nconnection: close\r\n";
        match self {
            Self::ConnectionClosed => Ok(()),
            Self::InvalidHttp => stream.write_all(b"\x00\xff\x1b[2J220 ready\r\n\r\n"),
            Self::TruncatedBody => write!(
                stream,
                "{OK_HEADER}content-length: 999\r\n\r\n{{\"items\":["
            ),
            Self::InfiniteBody | Self::SlowBody => {
                write!(stream, "{OK_HEADER}\r\n{{\"type\":\"")?;
                let (size, delay_ms) = if self == Self::SlowBody {
                    (1, 20)
                } else {
                    (1 << 20, 0)
                };
                loop {
                    stream.write_all(&vec![b'a'; size])?;
                    thread::sleep(Duration::from_millis(delay_ms));
                }
            }
            Self::NoResponse => io::copy(&mut stream, &mut io::sink()).map(drop),
            Self::FixedResponse(status, body) => {
                let length = body.len();
                write!(
                    stream,
                    "HTTP/1.1 {status} -\r\nconnection: close\r\ncontent-length: {length}\r\n\r\n{body}"
                )
            }
        }
    }
}

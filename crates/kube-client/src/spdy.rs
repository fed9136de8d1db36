//! Port forwarding over SPDY/3.1, for servers and proxies that do not support WebSocket.
//!
//! One connection carries one forward, so this implements only two streams and no flow control,
//! which Kubernetes does not use. Headers are sent as stored deflate blocks and are never parsed,
//! so no compression is needed.

use std::io;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, DuplexStream, duplex, split};

pub(crate) const UPGRADE_HEADERS: [(&str, &str); 3] = [
    ("connection", "Upgrade"),
    ("upgrade", "SPDY/3.1"),
    ("x-stream-protocol-version", "portforward.k8s.io"),
];

// A frame starts with its stream ID or with one of these control frame types.
const SYN_STREAM: u32 = 0x8003_0001;
const SYN_REPLY: u32 = 0x8003_0002;
const RST_STREAM: u32 = 0x8003_0003;
const GO_AWAY: u32 = 0x8003_0007;
const ERROR_STREAM: u32 = 1;
const DATA_STREAM: u32 = 3;

/// The flag on a stream's last frame.
const FIN: u8 = 1;
/// All of a connection's headers are one zlib stream.
const ZLIB_HEADER: [u8; 2] = [0x78, 0x01];
const BUFFER_BYTES: usize = 16 << 10;

struct Frame {
    kind: u32,
    flags: u8,
    payload: Vec<u8>,
}

/// Opens the error and data streams for `port` on an upgraded `connection`.
pub(crate) async fn forward(
    mut connection: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    port: u16,
) -> io::Result<DuplexStream> {
    for (id, stream_type) in [(ERROR_STREAM, "error"), (DATA_STREAM, "data")] {
        Frame::syn_stream(id, stream_type, port)
            .write(&mut connection)
            .await?;
        // The server drops data that is sent on a stream before its SYN_REPLY.
        while Frame::read(&mut connection).await?.check_error()?.kind != SYN_REPLY {}
    }
    let (caller_end, relay_end) = duplex(BUFFER_BYTES);
    tokio::spawn(async move {
        let ((from_server, to_server), (from_client, to_client)) =
            (split(connection), split(relay_end));
        tokio::select! {
            _ = relay_from_server(from_server, to_client) => {}
            _ = relay_to_server(from_client, to_server) => {}
        }
    });
    Ok(caller_end)
}

async fn relay_from_server(
    mut reader: impl AsyncRead + Unpin,
    mut writer: impl AsyncWrite + Unpin,
) -> io::Result<()> {
    loop {
        let frame = Frame::read(&mut reader).await?.check_error()?;
        if frame.kind == DATA_STREAM {
            writer.write_all(&frame.payload).await?;
            if frame.flags & FIN != 0 {
                return Ok(());
            }
        }
    }
}

async fn relay_to_server(
    mut reader: impl AsyncRead + Unpin,
    mut writer: impl AsyncWrite + Unpin,
) -> io::Result<()> {
    loop {
        let mut payload = Vec::with_capacity(BUFFER_BYTES);
        let is_last = reader.read_buf(&mut payload).await? == 0;
        Frame {
            kind: DATA_STREAM,
            flags: if is_last { FIN } else { 0 },
            payload,
        }
        .write(&mut writer)
        .await?;
        if is_last {
            return Ok(());
        }
    }
}

impl Frame {
    fn syn_stream(id: u32, stream_type: &str, port: u16) -> Self {
        let port = port.to_string();
        let headers = [
            ("streamtype", stream_type),
            ("port", &port),
            ("requestid", "0"),
        ];
        let mut block = Vec::from(to_length_field(headers.len()).to_be_bytes());
        for text in headers.into_iter().flat_map(<[&str; 2]>::from) {
            block.extend(
                to_length_field(text.len())
                    .to_be_bytes()
                    .into_iter()
                    .chain(text.bytes()),
            );
        }
        // The zero bytes mean no associated stream and the highest priority.
        let mut payload = [&id.to_be_bytes()[..], &[0; 6]].concat();
        if id == ERROR_STREAM {
            payload.extend(ZLIB_HEADER);
        }
        // The trailing empty block makes the server's decompressor flush its output.
        payload.extend([encode_stored_block(&block), encode_stored_block(&[])].concat());
        Self {
            kind: SYN_STREAM,
            flags: 0,
            payload,
        }
    }

    async fn read(reader: &mut (impl AsyncRead + Unpin)) -> io::Result<Self> {
        let kind = reader.read_u32().await?;
        let [flags, length @ ..] = reader.read_u32().await?.to_be_bytes();
        let mut payload = vec![
            0;
            length
                .into_iter()
                .fold(0, |sum, byte| sum << 8 | usize::from(byte))
        ];
        reader.read_exact(&mut payload).await?;
        Ok(Self {
            kind,
            flags,
            payload,
        })
    }

    async fn write(&self, writer: &mut (impl AsyncWrite + Unpin)) -> io::Result<()> {
        let head = [
            self.kind,
            u32::from(self.flags) << 24 | to_length_field(self.payload.len()),
        ]
        .map(u32::to_be_bytes);
        writer
            .write_all(&[head.as_flattened(), &self.payload].concat())
            .await?;
        writer.flush().await
    }

    fn check_error(self) -> io::Result<Self> {
        match self.kind {
            ERROR_STREAM if !self.payload.is_empty() => {
                Err(io::Error::other(String::from_utf8_lossy(&self.payload)))
            }
            RST_STREAM | GO_AWAY => Err(io::ErrorKind::ConnectionReset.into()),
            _ => Ok(self),
        }
    }
}

/// Converts a locally produced `count`, which never exceeds [`BUFFER_BYTES`].
fn to_length_field(count: usize) -> u32 {
    count.try_into().unwrap_or(u32::MAX)
}

/// Encodes `bytes` as an uncompressed, non-final deflate block.
fn encode_stored_block(bytes: &[u8]) -> Vec<u8> {
    let [low, high, ..] = to_length_field(bytes.len()).to_le_bytes();
    [&[0, low, high, !low, !high], bytes].concat()
}

#[cfg(test)]
mod tests {
    use flate2::{Decompress, FlushDecompress};

    use super::*;

    async fn send(server: &mut DuplexStream, kind: u32, flags: u8, payload: &[u8]) {
        Frame {
            kind,
            flags,
            payload: payload.into(),
        }
        .write(server)
        .await
        .unwrap();
    }

    #[tokio::test]
    async fn opens_both_streams_and_relays_only_data_frames() {
        let (client, mut server) = duplex(BUFFER_BYTES);
        let (client, mut zlib) = (tokio::spawn(forward(client, 2379)), Decompress::new(true));
        for stream_type in ["\x05error", "\x04data"] {
            let (frame, mut block) = (
                Frame::read(&mut server).await.unwrap(),
                Vec::with_capacity(100),
            );
            zlib.decompress_vec(&frame.payload[10..], &mut block, FlushDecompress::Sync)
                .unwrap();
            let fields = [
                "\x03",
                "\nstreamtype",
                stream_type,
                "\x04port",
                "\x042379",
                "\trequestid",
                "\x010",
            ];
            assert_eq!(
                String::from_utf8(block).unwrap(),
                fields.map(|field| format!("\0\0\0{field}")).concat()
            );
            send(&mut server, SYN_REPLY, 0, &frame.payload[..4]).await;
        }
        let (mut client, mut received_text) = (client.await.unwrap().unwrap(), String::new());
        client.write_all(b"request").await.unwrap();
        let Frame { kind, payload, .. } = Frame::read(&mut server).await.unwrap();
        assert_eq!((kind, &payload[..]), (DATA_STREAM, &b"request"[..]));

        send(&mut server, DATA_STREAM, 0, b"resp").await;
        send(&mut server, 0x8003_0006, 0, b"ping").await;
        send(&mut server, ERROR_STREAM, FIN, b"").await;
        send(&mut server, DATA_STREAM, FIN, b"onse").await;
        client.read_to_string(&mut received_text).await.unwrap();
        assert_eq!(received_text, "response");
    }

    #[tokio::test]
    async fn fails_when_server_resets_stream() {
        let (client, mut server) = duplex(BUFFER_BYTES);
        send(&mut server, RST_STREAM, 0, &[0; 8]).await;
        assert_eq!(
            forward(client, 2379).await.unwrap_err().kind(),
            io::ErrorKind::ConnectionReset
        );
    }
}

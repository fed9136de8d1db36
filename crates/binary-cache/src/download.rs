//! Downloads files over HTTP, with limits on size and duration, and verifies their checksums.

use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::time::Duration;

use aws_lc_rs::digest::{Context, SHA256};
use reqwest::{Client, Response, StatusCode, Url};
use tokio::time::Instant;

use crate::error::WithPath;
use crate::{DownloadReporter, FetchError};

const MAX_ARCHIVE_BYTES: u64 = 1 << 30;
const MAX_CHECKSUM_FILE_BYTES: u64 = 1 << 20;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(20);
const READ_TIMEOUT: Duration = Duration::from_secs(120);
/// The minimum average transfer rate. Without it, a server that sends data slowly enough would
/// never reach `READ_TIMEOUT`, and would block the command indefinitely.
const MIN_BYTES_PER_SECOND: u64 = 4 << 10;

/// Downloads `url` to `path`, and fails unless its SHA-256 checksum is `expected`.
pub(crate) async fn download_verified_file(
    url: &str,
    expected: &str,
    path: &Path,
    reporter: &dyn DownloadReporter,
) -> Result<(), FetchError> {
    let mut file = File::create(path).with_path(path)?;
    let mut digest = Context::new(&SHA256);
    let write_chunk = |chunk: &[u8]| {
        digest.update(chunk);
        file.write_all(chunk).with_path(path)
    };
    stream_body(url, MAX_ARCHIVE_BYTES, reporter, write_chunk).await?;
    let actual_checksum = hex::encode(digest.finish());
    if actual_checksum.eq_ignore_ascii_case(expected) {
        Ok(())
    } else {
        Err(FetchError::Checksum {
            url: redact_url(url),
            expected: expected.into(),
            found: actual_checksum,
        })
    }
}

/// Returns the checksum of `file` from `url`, which has either one checksum or one line per file.
pub(crate) async fn fetch_checksum(url: &str, file: &str) -> Result<String, FetchError> {
    let mut bytes = Vec::new();
    let write_chunk = |chunk: &[u8]| {
        bytes.extend_from_slice(chunk);
        Ok(())
    };
    stream_body(url, MAX_CHECKSUM_FILE_BYTES, &(), write_chunk).await?;
    let text = String::from_utf8_lossy(&bytes);
    let parse_line = |line: &str| {
        let mut fields = line.split_whitespace();
        let checksum = fields.next().filter(|checksum| {
            checksum.len() == 64 && checksum.bytes().all(|digit| digit.is_ascii_hexdigit())
        })?;
        fields
            .next()
            .is_none_or(|name| name.rsplit(['/', '*']).next() == Some(file))
            .then(|| checksum.to_owned())
    };
    text.lines()
        .find_map(parse_line)
        .ok_or_else(|| FetchError::NoChecksum {
            url: redact_url(url),
            file: file.into(),
        })
}

/// Passes each chunk of the response body to `write_chunk`. Fails if the body exceeds `max_bytes`.
async fn stream_body(
    url: &str,
    max_bytes: u64,
    reporter: &dyn DownloadReporter,
    mut write_chunk: impl FnMut(&[u8]) -> Result<(), FetchError>,
) -> Result<(), FetchError> {
    let mut response = send_request(url).await?;
    let total_bytes = response.content_length();
    let start_time = Instant::now();
    let mut received_bytes = 0;
    while let Some(chunk) = response
        .chunk()
        .await
        .map_err(|error| to_download_error(url, error))?
    {
        received_bytes += chunk.len() as u64;
        if received_bytes.max(total_bytes.unwrap_or(0)) > max_bytes {
            return Err(FetchError::TooLarge {
                url: redact_url(url),
                mebibytes: max_bytes >> 20,
            });
        }
        if start_time.elapsed()
            > READ_TIMEOUT + Duration::from_secs(received_bytes / MIN_BYTES_PER_SECOND)
        {
            return Err(FetchError::TooSlow {
                url: redact_url(url),
                kibibytes: MIN_BYTES_PER_SECOND >> 10,
            });
        }
        write_chunk(&chunk)?;
        reporter.on_progress(received_bytes, total_bytes);
    }
    Ok(())
}

async fn send_request(url: &str) -> Result<Response, FetchError> {
    let client = Client::builder()
        .connect_timeout(CONNECT_TIMEOUT)
        .read_timeout(READ_TIMEOUT)
        .build();
    let response = client
        .map_err(|error| to_download_error(url, error))?
        .get(url)
        .send()
        .await
        .map_err(|error| to_download_error(url, error))?;
    match response.status() {
        StatusCode::NOT_FOUND => Err(FetchError::NotPublished {
            url: redact_url(url),
        }),
        _ => response
            .error_for_status()
            .map_err(|error| to_download_error(url, error)),
    }
}

fn to_download_error(url: &str, error: reqwest::Error) -> FetchError {
    FetchError::Download {
        url: redact_url(url),
        source: error.without_url(),
    }
}

/// Removes the user name and password that a mirror's URL may contain.
fn redact_url(url: &str) -> String {
    let Ok(mut url) = Url::parse(url) else {
        return "a mirror whose URL is not valid".into();
    };
    // These fail only for a URL that cannot contain credentials.
    let _ = url.set_username("");
    let _ = url.set_password(None);
    url.into()
}

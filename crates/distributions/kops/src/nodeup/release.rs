//! Resolves nodeup's download URLs and fetches its SHA-256 checksums.

use std::time::Duration;

use capyard_findings::Failure;
use capyard_findings::codes::DOWNLOAD_FAILED;
use capyard_manifest::codes::{INVALID_VALUE, UNSUPPORTED};
use capyard_provider_sdk::http::{
    build_redirect_policy, check_url, create_client_builder, execute_request, format_request_error,
};
use capyard_runtime::{Query, ReconcileError};
use reqwest::Url;

use crate::versions::{Artifact, list_artifacts};

const ARCHITECTURES: [&str; 2] = ["amd64", "arm64"];

/// The locations at which one kOps release may publish nodeup.
pub(crate) struct Release {
    /// The mirror URLs without an artifact's extension, in the order of `ARCHITECTURES`.
    mirrors: [Vec<Url>; 2],
    /// In lookup order.
    artifacts: [Artifact; 2],
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Download {
    pub architecture: &'static str,
    pub artifact: Artifact,
    pub mirrors: Vec<Url>,
    /// The checksum of the file at `mirrors`, before any decompression.
    pub sha256: String,
}

impl Release {
    /// Returns the mirrors of an official release. A non-empty `repository`
    /// (`spec.assets.fileRepository`) replaces them.
    pub(crate) fn from_version(version: &str, repository: &str) -> Result<Self, ReconcileError> {
        let mut release = Self::from_base_url(
            &format!("https://artifacts.k8s.io/binaries/kops/{version}"),
            Some(version),
            repository,
        )?;
        if repository.is_empty() {
            for (mirrors, architecture) in release.mirrors.iter_mut().zip(ARCHITECTURES) {
                mirrors.push(parse_url(&format!(
                    "https://github.com/kubernetes/kops/releases/download/v{version}/nodeup-linux-{architecture}"
                ))?);
            }
        }
        Ok(release)
    }

    /// Returns the release under `base_url`. `version` only orders the artifacts.
    pub(crate) fn from_base_url(
        base_url: &str,
        version: Option<&str>,
        repository: &str,
    ) -> Result<Self, ReconcileError> {
        let base_url = match repository {
            "" => base_url.to_owned(),
            _ => format!(
                "{}{}",
                repository.trim_end_matches('/'),
                parse_url(base_url)?.path()
            ),
        };
        let [amd64, arm64] = ARCHITECTURES.map(|architecture| {
            parse_url(&format!(
                "{}/linux/{architecture}/nodeup",
                base_url.trim_end_matches('/')
            ))
        });
        Ok(Self {
            mirrors: [vec![amd64?], vec![arm64?]],
            artifacts: list_artifacts(version),
        })
    }

    /// Lists one download for each architecture, with the first artifact that has a checksum file.
    /// Skips an architecture without one, because a custom build may target only the other.
    async fn list_downloads<F: Future<Output = Result<Option<String>, String>>>(
        &self,
        fetch_checksum: impl Fn(Url) -> F,
    ) -> Result<Vec<Download>, Failure> {
        let mut downloads = Vec::new();
        'architectures: for (base_mirrors, architecture) in self.mirrors.iter().zip(ARCHITECTURES) {
            // A failure does not end the lookup, because an object store may return 403 for a
            // missing file.
            let mut first_failure = None;
            for artifact in self.artifacts {
                let mirrors = Vec::from_iter(
                    base_mirrors
                        .iter()
                        .map(|mirror| build_artifact_url(mirror, artifact)),
                );
                let mut last_mirror_failure = None;
                for mirror in &mirrors {
                    last_mirror_failure = match fetch_checksum(mirror.clone()).await {
                        Ok(Some(sha256)) => {
                            downloads.push(Download {
                                architecture,
                                artifact,
                                mirrors: mirrors.clone(),
                                sha256,
                            });
                            continue 'architectures;
                        }
                        Ok(None) => None,
                        Err(error) => Some(build_download_failure(mirror, &error)),
                    };
                }
                first_failure = first_failure.or(last_mirror_failure);
            }
            if let Some(failure) = first_failure {
                return Err(failure);
            }
        }
        match self.mirrors[0].first() {
            Some(mirror) if downloads.is_empty() => Err(build_download_failure(
                &build_artifact_url(mirror, self.artifacts[0]),
                "the file does not exist",
            )),
            _ => Ok(downloads),
        }
    }
}

fn build_artifact_url(mirror: &Url, artifact: Artifact) -> Url {
    let mut url = mirror.clone();
    url.set_path(&format!("{}{}", mirror.path(), artifact.get_extension()));
    url
}

fn build_download_failure(nodeup_url: &Url, error: &str) -> Failure {
    let location = format!(
        "{}{}.sha256",
        nodeup_url.origin().ascii_serialization(),
        nodeup_url.path()
    );
    Failure::blocked(
        DOWNLOAD_FAILED,
        format!("cannot read nodeup's hash from {location}: {error}"),
        "allow the manager to connect to that URL, or set KOPS_BASE_URL to a mirror",
    )
}

fn parse_url(text: &str) -> Result<Url, ReconcileError> {
    // The URL is stored in instance metadata, which would expose any credentials in it.
    let is_supported = |url: &Url| {
        ["http", "https"].contains(&url.scheme())
            && url.username().is_empty()
            && url.password().is_none()
    };
    let url = Url::parse(text).ok().filter(is_supported).ok_or_else(|| {
        let fix =
            "set KOPS_BASE_URL and spec.assets.fileRepository to https URLs without credentials";
        ReconcileError::blocked(
            UNSUPPORTED,
            "nodeup can be downloaded only over HTTP or HTTPS, without credentials in the URL",
            fix,
        )
    })?;
    check_url(&url).map_err(|error| {
        let fix = "use a routable host in KOPS_BASE_URL and spec.assets.fileRepository";
        ReconcileError::blocked(
            INVALID_VALUE,
            format!("nodeup's URL is not a permitted connection target: {error}"),
            fix,
        )
    })?;
    Ok(url)
}

/// Downloads `<nodeup_url>.sha256`. Returns `None` on HTTP 404.
async fn fetch_sha256(nodeup_url: Url) -> Result<Option<String>, String> {
    // Release assets are served through redirects, which are safe to follow without credentials.
    let client = create_client_builder(&nodeup_url)
        .redirect(build_redirect_policy(5))
        .timeout(Duration::from_secs(10));
    let response = execute_request(
        "kops",
        client
            .build()
            .map_err(format_request_error)?
            .get(format!("{nodeup_url}.sha256")),
    )
    .await?;
    let text = match response.status {
        200..300 => response.body,
        404 => return Ok(None),
        status => return Err(format!("HTTP status {status}")),
    };
    let hash = text
        .split_whitespace()
        .next()
        .filter(|word| word.len() == 64 && word.bytes().all(|byte| byte.is_ascii_hexdigit()));
    hash.map(|hash| Some(hash.to_lowercase()))
        .ok_or_else(|| "the file does not contain a SHA-256 checksum".into())
}

impl Query for Release {
    type Output = Vec<Download>;
    const TIMEOUT: Duration = Duration::from_secs(90);
    const MIN_RETRY_DELAY: Duration = Duration::from_secs(3);

    fn format_id(&self) -> String {
        format!(
            "nodeup{}/{}",
            self.artifacts[0].get_extension(),
            String::from_iter(self.mirrors.iter().flatten().map(Url::as_str))
        )
    }

    fn get_refresh_interval(&self, _: &Self::Output) -> Option<Duration> {
        None
    }

    async fn fetch(&self) -> Result<Self::Output, Failure> {
        self.list_downloads(fetch_sha256).await
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    /// Returns the amd64 download of `version` from fake mirrors that have only the files whose URL
    /// ends with one of `published_suffixes`. Any other file gets `missing_response`.
    fn resolve_download(
        version: &str,
        published_suffixes: &[&str],
        missing_response: Result<Option<String>, String>,
    ) -> Result<Download, Failure> {
        let fetch_checksum = |url: Url| {
            let suffix = published_suffixes
                .iter()
                .find(|suffix| url.path().ends_with(*suffix));
            std::future::ready(match suffix {
                Some(suffix) => Ok(Some(format!("checksum of {suffix}"))),
                None => missing_response.clone(),
            })
        };
        let release = Release::from_version(version, "").unwrap();
        let downloads = release
            .list_downloads(fetch_checksum)
            .now_or_never()
            .unwrap();
        Ok(downloads?.remove(0))
    }

    #[test]
    fn resolves_archive_of_1_37_on_both_mirrors() {
        let download = resolve_download("1.37.0", &["nodeup.xz"], Ok(None)).unwrap();
        assert_eq!(download.sha256, "checksum of nodeup.xz");
        assert_eq!(
            Vec::from_iter(download.mirrors.iter().map(Url::as_str)),
            [
                "https://artifacts.k8s.io/binaries/kops/1.37.0/linux/amd64/nodeup.xz",
                "https://github.com/kubernetes/kops/releases/download/v1.37.0/nodeup-linux-amd64.xz"
            ]
        );
    }

    #[test]
    fn resolves_executable_of_releases_without_archive() {
        for version in ["1.36.3", "1.37.0-alpha.1"] {
            let download = resolve_download(version, &["nodeup"], Ok(None)).unwrap();
            assert_eq!(download.artifact, Artifact::Executable, "{version}");
        }
    }

    #[test]
    fn tries_second_artifact_after_http_error() {
        let forbidden = Err("HTTP status 403".into());
        let download = resolve_download("1.37.0-alpha.1", &["nodeup"], forbidden).unwrap();
        assert_eq!(download.artifact, Artifact::Executable);
    }

    #[test]
    fn failure_names_checksum_of_expected_artifact() {
        for missing_response in [Ok(None), Err("HTTP status 403".into())] {
            let failure = resolve_download("1.37.0", &[], missing_response).unwrap_err();
            assert!(
                failure.cause().contains(".xz.sha256"),
                "{}",
                failure.cause()
            );
        }
    }

    #[test]
    fn rejects_link_local_file_repository() {
        for repository in [
            "http://169.254.1.1/",
            "http://2851995905/",
            "https://[fe80::1]/",
        ] {
            let Err(ReconcileError::Blocked(blocker)) = Release::from_version("1.34.0", repository)
            else {
                panic!("{repository}")
            };
            assert!(blocker.cause.contains("is link-local"), "{}", blocker.cause);
        }
    }

    fn list_arm64_mirrors(version: &str, repository: &str) -> Vec<String> {
        let [_, arm64] = Release::from_version(version, repository).unwrap().mirrors;
        arm64.iter().map(Url::to_string).collect()
    }

    #[test]
    fn official_release_has_two_mirrors() {
        assert_eq!(
            list_arm64_mirrors("1.34.0-beta.1", ""),
            [
                "https://artifacts.k8s.io/binaries/kops/1.34.0-beta.1/linux/arm64/nodeup",
                "https://github.com/kubernetes/kops/releases/download/v1.34.0-beta.1/nodeup-linux-arm64"
            ]
        );
    }

    #[test]
    fn file_repository_replaces_official_mirrors() {
        assert_eq!(
            list_arm64_mirrors("1.34.0", "https://files.example.com/k8s/"),
            ["https://files.example.com/k8s/binaries/kops/1.34.0/linux/arm64/nodeup"]
        );
    }

    #[test]
    fn rejects_file_repository_with_unsupported_scheme_or_credentials() {
        for repository in ["gs://bucket", "https://me:secret@files.example.com"] {
            assert!(
                Release::from_version("1.34.0", repository).is_err(),
                "{repository}"
            );
        }
    }
}

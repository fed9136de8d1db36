//! Tests downloads against a loopback server with the URL layout of the upstream release sites.
#![expect(clippy::unwrap_used, reason = "a test fails by panicking")]

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};
use std::{fs, thread};

use aws_lc_rs::digest::{SHA256, digest};
use capyard_api::KubernetesVersion;
use capyard_binary_cache::{
    BinaryCache, DEFAULT_KUBERNETES_VERSION, FetchError, Platform, Program, ProgramPaths,
};
use tempfile::TempDir;

const VERSION: KubernetesVersion = KubernetesVersion::new(1, 32, 5);
const KUBELET_PATH: &str = "/dl.k8s.io/release/v1.32.5/bin/linux/amd64/kubelet";

/// Maps each URL path to its declared content length and its body.
type Files = Arc<Mutex<HashMap<String, (usize, Vec<u8>)>>>;

struct FakeReleaseServer {
    files: Files,
    programs: BinaryCache,
    cache: TempDir,
}

impl FakeReleaseServer {
    fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://user:hunter2@{}", listener.local_addr().unwrap());
        let files = Files::default();
        let served_files = files.clone();
        thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let request_lines: Vec<_> = BufReader::new(&stream)
                    .lines()
                    .map_while(Result::ok)
                    .take_while(|line| !line.is_empty())
                    .collect();
                let file = served_files
                    .lock()
                    .unwrap()
                    .get(request_lines[0].split(' ').nth(1).unwrap())
                    .cloned();
                let status = if file.is_some() {
                    "200 OK"
                } else {
                    "404 Not Found"
                };
                let (length, body) = file.unwrap_or_default();
                write!(
                    stream,
                    "HTTP/1.1 {status}\r\nconnection: close\r\ncontent-length: {length}\r\n\r\n"
                )
                .unwrap();
                stream.write_all(&body).unwrap();
            }
        });
        let cache = TempDir::new().unwrap();
        let platform = Platform {
            architecture: Some("amd64"),
            is_debian: false,
        };
        let programs = BinaryCache {
            cache_directory: cache.path().into(),
            program_directory: None,
            conda_mirror: Some(url.clone()),
            release_mirror: Some(url),
            platform,
        };
        Self {
            files,
            programs,
            cache,
        }
    }

    fn serve(&self, path: &str, body: impl Into<Vec<u8>>) {
        let body = body.into();
        self.files
            .lock()
            .unwrap()
            .insert(path.into(), (body.len(), body));
    }

    async fn fetch(&self, program: Program) -> Result<ProgramPaths, FetchError> {
        self.programs.fetch(&[program], &VERSION, &()).await
    }

    fn list_bundles(&self) -> Vec<String> {
        let entries = fs::read_dir(self.cache.path().join("programs")).unwrap();
        entries
            .map(|entry| entry.unwrap().file_name().into_string().unwrap())
            .filter(|name| name != ".lock")
            .collect()
    }
}

fn compute_sha256(bytes: &[u8]) -> String {
    hex::encode(digest(&SHA256, bytes))
}

/// Builds a gzipped tar archive with one executable file.
fn build_archive(path: &str, content: &[u8]) -> Vec<u8> {
    let mut tar = tar::Builder::new(flate2::write::GzEncoder::new(
        Vec::new(),
        Default::default(),
    ));
    let mut header = tar::Header::new_gnu();
    header.set_size(content.len() as u64);
    header.set_mode(0o755);
    tar.append_data(&mut header, path, content).unwrap();
    tar.into_inner().unwrap().finish().unwrap()
}

#[tokio::test]
async fn concurrent_fetches_share_one_cached_bundle() {
    let archive = build_archive("etcd-v3.5.16-linux-amd64/etcd", b"etcd");
    let server = FakeReleaseServer::start();
    let directory = "/github.com/etcd-io/etcd/releases/download/v3.5.16";
    let checksums = format!(
        "{}  etcd-v3.5.16-linux-arm64.tar.gz\n{}  etcd-v3.5.16-linux-amd64.tar.gz\n",
        compute_sha256(b""),
        compute_sha256(&archive)
    );
    server.serve(&format!("{directory}/SHA256SUMS"), checksums);
    server.serve(
        &format!("{directory}/etcd-v3.5.16-linux-amd64.tar.gz"),
        archive,
    );
    let (paths, concurrent_paths) =
        tokio::try_join!(server.fetch(Program::Etcd), server.fetch(Program::Etcd)).unwrap();
    assert_eq!(
        (&concurrent_paths, server.list_bundles().len()),
        (&paths, 1)
    );
    assert_eq!(
        fs::read(paths.get(Program::Etcd).unwrap()).unwrap(),
        b"etcd"
    );

    server.files.lock().unwrap().clear();
    assert_eq!(server.fetch(Program::Etcd).await.unwrap(), paths);
}

#[tokio::test]
async fn reports_missing_release_without_mirror_password() {
    let server = FakeReleaseServer::start();
    let error = server.fetch(Program::Kubelet).await.unwrap_err();
    assert!(
        matches!(error, FetchError::NotPublished { .. }) && !error.to_string().contains("hunter2"),
        "{error}"
    );
}

#[tokio::test]
async fn truncated_or_modified_download_leaves_no_bundle() {
    let server = FakeReleaseServer::start();
    server.serve(
        &format!("{KUBELET_PATH}.sha256"),
        compute_sha256(b"#!/bin/sh\n"),
    );
    server
        .files
        .lock()
        .unwrap()
        .insert(KUBELET_PATH.into(), (10, b"#!/b".into()));
    assert!(matches!(
        server.fetch(Program::Kubelet).await,
        Err(FetchError::Download { .. })
    ));
    server.serve(KUBELET_PATH, "something else");
    assert!(matches!(
        server.fetch(Program::Kubelet).await,
        Err(FetchError::Checksum { .. })
    ));
    assert_eq!(server.list_bundles(), [""; 0]);
}

#[tokio::test]
async fn replaces_partial_download_of_killed_process() {
    let server = FakeReleaseServer::start();
    server.serve(
        &format!("{KUBELET_PATH}.sha256"),
        compute_sha256(b"#!/bin/sh\n"),
    );
    server.serve(KUBELET_PATH, "something else");
    assert!(matches!(
        server.fetch(Program::Kubelet).await,
        Err(FetchError::Checksum { .. })
    ));

    fs::create_dir_all(server.cache.path().join("programs/.partial/tree")).unwrap();
    server.serve(KUBELET_PATH, "#!/bin/sh\n");
    let paths = server.fetch(Program::Kubelet).await.unwrap();
    assert!(
        std::process::Command::new(paths.get(Program::Kubelet).unwrap())
            .status()
            .unwrap()
            .success()
    );
    assert_eq!(server.list_bundles(), ["kubelet-v1.32.5-amd64"]);
}

#[tokio::test]
async fn rejects_package_that_differs_from_pinned_checksum() {
    let server = FakeReleaseServer::start();
    server.serve(
        "/conda-forge/linux-64/kubernetes-client-1.34.3-h6950dcc_0.conda",
        "altered",
    );
    let fetch_result = server
        .programs
        .fetch(&[Program::Kubectl], &DEFAULT_KUBERNETES_VERSION, &())
        .await;
    assert!(
        matches!(fetch_result, Err(FetchError::Checksum { .. })),
        "{fetch_result:?}"
    );
}

#[tokio::test]
async fn uses_program_directory_without_downloading() {
    let mut server = FakeReleaseServer::start();
    let directory = TempDir::new().unwrap();
    fs::create_dir(directory.path().join("v1.32.5")).unwrap();
    fs::write(directory.path().join("v1.32.5/kubeadm"), "").unwrap();
    fs::write(directory.path().join("runc"), "").unwrap();
    server.programs.program_directory = Some(directory.path().into());
    let paths = server
        .programs
        .fetch(
            &[Program::Kubeadm, Program::Runc, Program::Libseccomp],
            &VERSION,
            &(),
        )
        .await
        .unwrap();
    assert_eq!(
        paths
            .iter()
            .map(|(_, path)| path
                .strip_prefix(directory.path())
                .unwrap()
                .to_str()
                .unwrap())
            .collect::<Vec<_>>(),
        ["v1.32.5/kubeadm", "runc"]
    );
}

#[tokio::test]
async fn downloads_upstream_releases_that_fit_kubernetes_version() {
    let mut server = FakeReleaseServer::start();
    server.programs.platform.is_debian = true;
    let releases = [
        (
            Program::Etcd,
            "etcd-io/etcd/releases/download/v3.7.5",
            "etcd-v3.7.5-linux-amd64.tar.gz",
            "SHA256SUMS",
            "etcd-v3.7.5-linux-amd64/etcd",
        ),
        (
            Program::Containerd,
            "containerd/containerd/releases/download/v2.3.9",
            "containerd-2.3.9-linux-amd64.tar.gz",
            "containerd-2.3.9-linux-amd64.tar.gz.sha256sum",
            "bin/containerd",
        ),
        (
            Program::CoreDns,
            "coredns/coredns/releases/download/v1.14.6",
            "coredns_1.14.6_linux_amd64.tgz",
            "coredns_1.14.6_linux_amd64.tgz.sha256",
            "coredns",
        ),
    ];
    let version = KubernetesVersion::new(1, 37, 0);
    for (program, directory, file, checksum_file, member) in releases {
        let archive = build_archive(member, file.as_bytes());
        server.serve(
            &format!("/github.com/{directory}/{checksum_file}"),
            format!("{}  {file}\n", compute_sha256(&archive)),
        );
        server.serve(&format!("/github.com/{directory}/{file}"), archive);
        let paths = server
            .programs
            .fetch(&[program], &version, &())
            .await
            .unwrap();
        assert_eq!(
            fs::read_to_string(paths.get(program).unwrap()).unwrap(),
            file
        );
    }
}

#[tokio::test]
async fn prefers_supplied_program_of_kubernetes_version() {
    let mut server = FakeReleaseServer::start();
    let directory = TempDir::new().unwrap();
    let expected = directory.path().join("v1.32.5/etcd");
    fs::create_dir(directory.path().join("v1.32.5")).unwrap();
    fs::write(&expected, "").unwrap();
    fs::write(directory.path().join("etcd"), "").unwrap();
    server.programs.program_directory = Some(directory.path().into());
    let paths = server.fetch(Program::Etcd).await.unwrap();
    assert_eq!(paths.get(Program::Etcd), Some(expected.as_path()));
}

#[tokio::test]
async fn ignores_unversioned_etcd_for_newer_kubernetes() {
    let mut server = FakeReleaseServer::start();
    let directory = TempDir::new().unwrap();
    fs::write(directory.path().join("etcd"), "").unwrap();
    server.programs.program_directory = Some(directory.path().into());
    let version = KubernetesVersion::new(1, 36, 0);
    let fetch_result = server.programs.fetch(&[Program::Etcd], &version, &()).await;
    assert!(
        matches!(fetch_result, Err(FetchError::NotPublished { .. })),
        "{fetch_result:?}"
    );
}

#[tokio::test]
async fn fix_for_failed_release_download_names_alternatives() {
    let server = FakeReleaseServer::start();
    let error = server.fetch(Program::Kubelet).await.unwrap_err();
    let fix = error.format_machine_fix(&VERSION);
    assert!(
        fix.contains("--kubernetes v1.34.3") && fix.contains("$CAPYARD_PROGRAMS/v1.32.5"),
        "{fix}"
    );
}

#[test]
fn fix_for_pinned_version_names_no_other_version() {
    let error = FetchError::NotPublished { url: String::new() };
    assert_eq!(
        error.format_machine_fix(&DEFAULT_KUBERNETES_VERSION),
        error.fix()
    );
}

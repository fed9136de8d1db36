//! Runs an installed manager's pods as local processes, with their Deployment's arguments and
//! ServiceAccount, behind their Service's cluster IP.

use std::fs::File;
use std::io::{Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpStream};
use std::path::PathBuf;
use std::process::Child;
use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use parking_lot::Mutex;
use serde_json::Value;

use crate::balancer::run_load_balancer;
use crate::leaks::LeakDetector;
use crate::{Kubectl, Sandbox, TaskGuard, wait_for, wait_until};

/// A proxy from the webhook Service's cluster IP to the ready replicas.
pub struct WebhookService {
    endpoints: Arc<Mutex<Vec<SocketAddr>>>,
    _proxy: TaskGuard,
}

/// One manager process. It is killed on drop.
pub struct Replica {
    process: Child,
    /// The health and metrics port. Webhooks listen on `port + 1`.
    port: u16,
    log: PathBuf,
    leaks: LeakDetector,
}

impl WebhookService {
    /// Starts the proxy, without endpoints.
    pub fn new(sandbox: &Sandbox, cluster: &Kubectl) -> Self {
        let spec = cluster.get("service/capyard-webhook -n capyard-system")["spec"].take();
        let address = SocketAddr::new(spec["clusterIP"].as_str().unwrap().parse().unwrap(), 443);
        let endpoints = Arc::<Mutex<Vec<_>>>::default();
        let _runtime = sandbox.runtime().enter();
        Self {
            endpoints: endpoints.clone(),
            _proxy: TaskGuard::spawn(run_load_balancer(address, move || endpoints.lock().clone())),
        }
    }

    /// Starts one replica of `deployment`, waits until it is ready, and adds it to the endpoints.
    pub fn start_replica(&self, sandbox: &Sandbox, cluster: &Kubectl, deployment: &str) -> Replica {
        let token = cluster
            .run(&format!("create token {deployment} -n capyard-system"))
            .assert_success();
        let replica = Replica::start(sandbox, cluster, deployment, &token);
        wait_until("the replica is ready", || {
            replica.fetch_path("/readyz") == "ok\n"
        });
        self.endpoints
            .lock()
            .push((Ipv4Addr::LOCALHOST, replica.port + 1).into());
        replica
    }
}

impl Replica {
    /// Starts a replica of `deployment` that authenticates with `token`. It does not wait for
    /// readiness.
    pub fn start(sandbox: &Sandbox, cluster: &Kubectl, deployment: &str, token: &str) -> Self {
        static NEXT_PORT: AtomicU16 = AtomicU16::new(9000);
        let port = NEXT_PORT.fetch_add(2, Ordering::Relaxed);
        sandbox.leaks.register_secret("the replica", "token", token);
        let kubeconfig = sandbox.write_file(
            &format!("replica-{port}"),
            cluster.build_token_kubeconfig(token),
        );
        let deployment = cluster.get(&format!("deployment/{deployment} -n capyard-system"));
        let arguments = deployment["spec"]["template"]["spec"]["containers"][0]["args"]
            .as_array()
            .unwrap()
            .iter();
        let arguments = arguments.map(|argument| match argument.as_str().unwrap() {
            "--in-cluster" => format!("--kubeconfig={}", kubeconfig.display()),
            health if health.starts_with("--health=") => format!("--health={port}"),
            webhooks if webhooks.starts_with("--webhooks=") => format!("--webhooks={}", port + 1),
            other => other.into(),
        });
        let log = kubeconfig.with_extension("log");
        let process = sandbox
            .build_command("")
            .args(arguments)
            .stderr(File::create(&log).unwrap())
            .spawn()
            .unwrap();
        Self {
            process,
            port,
            log,
            leaks: sandbox.leaks.clone(),
        }
    }

    /// Returns the response body for `path` on the health port, or an empty string on failure.
    pub fn fetch_path(&self, path: &str) -> String {
        let send_request = || {
            let mut stream = TcpStream::connect((Ipv4Addr::LOCALHOST, self.port)).ok()?;
            let mut reply = String::new();
            write!(stream, "GET {path} HTTP/1.0\r\n\r\n").ok()?;
            stream.read_to_string(&mut reply).ok()?;
            Some(reply.split_once("\r\n\r\n")?.1.to_owned())
        };
        send_request().unwrap_or_default()
    }

    /// Returns the value of `series`, which is a metric name with its labels.
    pub fn get_metric(&self, series: &str) -> Option<f64> {
        self.fetch_path("/metrics")
            .lines()
            .find_map(|line| line.strip_prefix(series)?.trim().parse().ok())
    }

    /// Returns whether this replica holds the leader lease.
    pub fn is_leader(&self) -> bool {
        self.get_metric("capyard_leader") == Some(1.0)
    }

    /// Parses the complete lines of the log. Panics if a line is not JSON.
    pub fn read_log(&self) -> Vec<Value> {
        let text = std::fs::read_to_string(&self.log).unwrap();
        let lines = text
            .split_inclusive('\n')
            .filter(|line| line.ends_with('\n'));
        lines
            .map(|line| serde_json::from_str(line).unwrap_or_else(|_| panic!("not JSON: {line}")))
            .collect()
    }

    /// Waits for a log line with the blocker code `code`, and returns it.
    #[track_caller]
    pub fn wait_for_log_code(&self, code: &str) -> Value {
        wait_for(&format!("{code} is logged"), || {
            self.read_log()
                .into_iter()
                .find(|line| line["code"] == code)
        })
    }

    /// Sends `signal` to the process.
    pub fn send_signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.process.id().try_into().unwrap()), signal).unwrap();
    }

    /// Waits for the process to exit, and returns whether its exit status is 0.
    pub fn wait_for_clean_exit(&mut self) -> bool {
        self.process.wait().unwrap().success()
    }
}

impl Drop for Replica {
    #[expect(clippy::print_stderr)]
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
        self.leaks.record_file(&self.log);
        if std::thread::panicking() {
            eprintln!("{}", std::fs::read_to_string(&self.log).unwrap_or_default());
        }
    }
}

//! Runs services from a subset of the systemd unit file syntax, in `/etc/systemd/system`.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use fs_err as fs;
use regex::Regex;
use rustix::process::Signal;
use tokio::signal::unix::{SignalKind, signal};

use crate::system::command::{build_isolated_command, build_role_command};
use crate::system::process::{Process, notify_ready, start_daemon};
use crate::system::store::ignore_not_found;

/// Holds a symbolic link to each enabled unit.
const ENABLED_UNITS_DIRECTORY: &str = "/etc/systemd/system/multi-user.target.wants";

/// Lists the file names of the enabled units, such as `kubelet.service`.
pub(super) fn list_enabled_units() -> Result<BTreeSet<String>> {
    let entries = ignore_not_found(fs::read_dir(ENABLED_UNITS_DIRECTORY))?
        .into_iter()
        .flatten();
    entries
        .map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()))
        .collect()
}

pub(super) struct Unit {
    name: String,
    settings: UnitSettings,
}

/// The values of each setting, in order. An empty value clears the previous ones.
#[derive(Default)]
struct UnitSettings(BTreeMap<String, Vec<String>>);

impl UnitSettings {
    fn merge_file(&mut self, text: &str) {
        for (key, value) in parse_assignments(&text.replace("\\\n", " ")) {
            let values = self.0.entry(key.into()).or_default();
            if value.is_empty() {
                values.clear()
            } else {
                values.push(value.into())
            }
        }
    }

    fn get_all(&self, key: &str) -> &[String] {
        self.0.get(key).map_or(&[], Vec::as_slice)
    }

    fn get_last_value(&self, key: &str) -> Option<&str> {
        self.get_all(key).last().map(String::as_str)
    }

    /// Reads the environment. It is read at each start, because kubeadm writes the kubelet's flags
    /// to an environment file.
    fn read_environment(&self) -> Result<Vec<(String, String)>> {
        let word_pattern = Regex::new(r#"(?:"[^"]*"|\S)+"#)?;
        let inline_assignments = self
            .get_all("Environment")
            .iter()
            .flat_map(|line| word_pattern.find_iter(line))
            .map(|word| word.as_str().replace('"', "") + "\n");
        let files = self
            .get_all("EnvironmentFile")
            .iter()
            .filter_map(|path| fs::read_to_string(path.trim_start_matches('-')).ok());
        let text = inline_assignments
            .chain(files)
            .collect::<Vec<_>>()
            .join("\n");
        Ok(parse_assignments(&text)
            .map(|(name, value)| (name.into(), value.trim_matches(['"', '\'']).into()))
            .collect())
    }

    /// Builds the command for an `Exec*` line. The shell approximates systemd's word splitting and
    /// variable expansion.
    fn build_command(&self, line: &str) -> Result<Command> {
        let mut command = build_isolated_command("sh");
        command
            .envs(self.read_environment()?)
            .arg("-fc")
            .arg(format!("exec {}", line.trim_start_matches(['-', '+', '!'])));
        Ok(command)
    }

    /// Runs each command of the setting `key` to completion. A command with the prefix `-` may
    /// fail.
    fn run_commands(&self, key: &str) -> Result<()> {
        for line in self.get_all(key) {
            ensure!(
                self.build_command(line)?.status()?.success() || line.starts_with('-'),
                "{key}={line} failed"
            );
        }
        Ok(())
    }
}

fn parse_assignments(text: &str) -> impl Iterator<Item = (&str, &str)> {
    let lines = text
        .lines()
        .map(str::trim)
        .filter(|line| !line.starts_with(['#', ';']));
    lines
        .filter_map(|line| line.split_once('='))
        .map(|(key, value)| (key.trim(), value.trim()))
}

impl Unit {
    pub(super) fn load(name: &str) -> Result<Option<Self>> {
        let path = Path::new("/etc/systemd/system").join(format!("{name}.service"));
        let Some(text) = ignore_not_found(fs::read_to_string(&path))? else {
            return Ok(None);
        };
        let mut settings = UnitSettings::default();
        settings.merge_file(&text);
        let drop_ins = ignore_not_found(fs::read_dir(path.with_extension("service.d")))?
            .into_iter()
            .flatten()
            .flatten();
        for drop_in in drop_ins.map(|entry| entry.path()).collect::<BTreeSet<_>>() {
            settings.merge_file(&fs::read_to_string(drop_in)?);
        }
        Ok(Some(Self {
            name: name.into(),
            settings,
        }))
    }

    fn directory(&self) -> PathBuf {
        Path::new("/run/units").join(&self.name)
    }

    pub(super) fn is_active(&self) -> Result<bool> {
        Ok(Process::load_running_process(&self.directory())?.is_some())
    }

    /// Sets whether the unit starts when the machine boots again.
    pub(super) fn set_unit_enabled(&self, is_enabled: bool) -> Result<()> {
        let file_name = format!("{}.service", self.name);
        let link = Path::new(ENABLED_UNITS_DIRECTORY).join(&file_name);
        ignore_not_found(fs::remove_file(&link))?;
        if is_enabled {
            fs::create_dir_all(ENABLED_UNITS_DIRECTORY)?;
            fs::os::unix::fs::symlink(Path::new("..").join(file_name), link)?;
        }
        Ok(())
    }

    pub(super) fn start(&self) -> Result<()> {
        if self.settings.get_last_value("Type") == Some("oneshot") {
            return self
                .settings
                .run_commands("ExecStartPre")
                .and_then(|()| self.settings.run_commands("ExecStart"));
        }
        if !self.is_active()? {
            fs::create_dir_all(self.directory())?;
            start_daemon(
                build_role_command("unit").arg(&self.name),
                Path::new(&format!("/var/log/{}.log", self.name)),
            )?;
        }
        Ok(())
    }

    pub(super) fn stop(&self) -> Result<()> {
        Process::load_running_process(&self.directory())?
            .map_or(Ok(()), |supervisor| supervisor.terminate(Signal::TERM))
    }
}

/// Runs the `unit` role, which runs a service and restarts it according to `Restart`. Stopping it
/// does not kill its children, which containerd requires.
pub(crate) fn supervise_unit(name: &str) -> Result<()> {
    nix::unistd::setsid()?;
    let unit =
        Unit::load(name)?.with_context(|| format!("the unit file of {name} does not exist"))?;
    let settings = &unit.settings;
    let restart = settings.get_last_value("Restart").unwrap_or("no");
    let line = settings
        .get_last_value("ExecStart")
        .with_context(|| format!("the unit {name} has no ExecStart"))?;
    tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?
        .block_on(async {
            let mut stop = signal(SignalKind::terminate())?;
            Process::save_pid(std::process::id(), &unit.directory())?;
            notify_ready()?;
            loop {
                settings.run_commands("ExecStartPre")?;
                let mut service = tokio::process::Command::from(settings.build_command(line)?)
                    .kill_on_drop(true)
                    .spawn()?;
                let status = tokio::select! {
                    status = service.wait() => status?,
                    _ = stop.recv() => return stop_service(service).await,
                };
                if restart == "no" || (status.success() && restart != "always") {
                    return Ok(());
                }
                if tokio::time::timeout(Duration::from_secs(1), stop.recv())
                    .await
                    .is_ok()
                {
                    return Ok(());
                }
            }
        })
}

async fn stop_service(mut service: tokio::process::Child) -> Result<()> {
    if let Some(pid) = service
        .id()
        .and_then(|pid| rustix::process::Pid::from_raw(pid.try_into().ok()?))
    {
        rustix::process::kill_process(pid, Signal::TERM)?;
    }
    // After the timeout, dropping `service` sends SIGKILL.
    let _ = tokio::time::timeout(Duration::from_secs(10), service.wait()).await;
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn drop_in_overrides_command_and_environment() {
        let mut settings = UnitSettings::default();
        settings.merge_file(
            "[Service]\nExecStart=/bin/false\nEnvironment=A=1 \"B=two words\"\nEnvironmentFile=-/nonexistent\n",
        );
        settings.merge_file(
            "# ExecStart=no\nExecStart=\nExecStart=printf [%s] $A \\\n $B *\nEnvironment=A=3\n",
        );
        let output = settings
            .build_command(&settings.get_all("ExecStart").concat())
            .unwrap()
            .output()
            .unwrap();
        assert_eq!(
            String::from_utf8(output.stdout).unwrap(),
            "[3][two][words][*]"
        );
    }
}

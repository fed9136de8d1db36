//! Starts a fake provider and prints the environment variables that point capyard to it.

#![expect(
    clippy::print_stdout,
    clippy::print_stderr,
    reason = "this binary prints its instructions"
)]

use std::io;
use std::process::{Command, ExitCode};

use capyard_hetzner_fake::FakeHetzner;
use capyard_maas_fake::FakeMaas;
use capyard_metal3_fake::FakeRack;
use capyard_testkit::{CommandOutput, Tools};

#[tokio::main]
async fn main() -> io::Result<ExitCode> {
    let name = Vec::from_iter(std::env::args().skip(1)).join(" ");
    let directory = tempfile::tempdir()?;
    let tools = || tokio::task::block_in_place(Tools::fetch);
    match name.as_str() {
        "hetzner" => {
            let hetzner = FakeHetzner::with_talos(&tools(), directory.path()).await;
            let description = "a Hetzner Cloud project until Ctrl-C. It has the SSH key `cluster`, and the snapshots\n\
                talos-v1.10, talos-v1.12 and talos-v1.15 for x86 and Arm.";
            print_variables_and_wait(&hetzner.get_variables(), description).await?;
        }
        "maas" if nix::unistd::geteuid().is_root() => {
            let tools = tools();
            let capyard = std::env::current_exe()?.with_file_name("capyard");
            for arguments in [&["fetch"][..], &["local", "start"]] {
                CommandOutput::capture(Command::new(&capyard).args(arguments)).assert_success();
            }
            let maas = FakeMaas::with_machines(&tools, directory.path(), directory.path()).await;
            let description = "a MAAS region until Ctrl-C. It has the domain `maas`, the image ubuntu/noble, and 16\n\
                machines, which are tagged `controlplane` or `worker`.";
            print_variables_and_wait(&maas.get_variables(), description).await?;
            maas.stop().await;
        }
        "metal3" if nix::unistd::geteuid().is_root() => {
            let tools = tools();
            let python = tokio::task::block_in_place(capyard_metal3_fake::fetch_ironic);
            // Metal3 does not publish loopback addresses, so the servers use the documentation
            // range TEST-NET-2.
            let network = [198, 51, 100, 0].into();
            let run_ip_route = |verb| {
                CommandOutput::capture(
                    Command::new("ip")
                        .args(["route", verb])
                        .args(FakeRack::format_local_route(network).split(' ')),
                )
            };
            let hosts = directory.path().join("hosts.yaml");
            run_ip_route("replace").assert_success();
            let rack = FakeRack::with_talos(&tools, &python, directory.path(), network, 6).await;
            std::fs::write(&hosts, rack.build_hosts_manifest())?;
            let description = format!(
                "six servers that run Talos, behind a real Ironic, until Ctrl-C. Their hosts are in\n{}.",
                hosts.display()
            );
            print_variables_and_wait(&rack.get_variables(), &description).await?;
            run_ip_route("delete").assert_success();
        }
        _ => {
            eprintln!(
                "usage: cargo run -p capyard-testkit -- hetzner|maas|metal3\n\
                 maas and metal3 need root, and maas `cargo build` before it."
            );
            return Ok(ExitCode::from(2));
        }
    }
    Ok(ExitCode::SUCCESS)
}

async fn print_variables_and_wait(
    variables: &[(&str, String)],
    description: &str,
) -> io::Result<()> {
    for (name, value) in variables {
        println!("export {name}='{value}'");
    }
    eprintln!(
        "\nThis is a fake of {description} Its clusters have a real API server, and no pods.\n\
         The management cluster reads these variables only at startup, so run `capyard plane stop` after you export these."
    );
    tokio::signal::ctrl_c().await
}

//! `capyard man`: prints or installs the manual pages.

use std::path::PathBuf;

use anyhow::Result;
use capyard_operations::user_error;
use clap::CommandFactory;

use crate::Cli;
use crate::output::print_result;

#[derive(clap::Args)]
#[command(after_help = "To read the manual: capyard man | man -l -")]
pub(crate) struct ManArgs {
    /// Write a page for each command to this directory, such as ~/.local/share/man/man1
    #[arg(long, value_name = "DIRECTORY")]
    to: Option<PathBuf>,
}

impl ManArgs {
    pub(super) fn run(self) -> Result<()> {
        let Some(directory) = self.to else {
            let mut page = Vec::new();
            clap_mangen::Man::new(Cli::command().disable_help_subcommand(true))
                .render(&mut page)?;
            print_result(String::from_utf8_lossy(&page));
            return Ok(());
        };
        std::fs::create_dir_all(&directory)
            .and_then(|()| clap_mangen::generate_to(Cli::command(), &directory))
            .map_err(|error| {
                user_error(
                    format!("cannot write to {}: {}", directory.display(), error.kind()),
                    "set --to to a writable directory",
                )
            })?;
        print_result(format_args!(
            "Wrote the man pages to {}.",
            directory.display()
        ));
        Ok(())
    }
}

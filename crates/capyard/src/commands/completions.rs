//! `capyard completions`: prints a shell completion script.

use clap::CommandFactory;
use clap_complete::Shell;

use crate::Cli;
use crate::output::print_result;

#[derive(clap::Args)]
#[command(
    after_help = "For bash: capyard completions bash > ~/.local/share/bash-completion/completions/capyard"
)]
pub(crate) struct CompletionsArgs {
    shell: Shell,
}

impl CompletionsArgs {
    pub(super) fn run(self) {
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut Cli::command(), "capyard", &mut script);
        print_result(String::from_utf8_lossy(&script));
    }
}

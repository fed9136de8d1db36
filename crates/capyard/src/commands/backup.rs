//! `capyard backup`: writes the fleet's objects and Secrets to one file.

use std::path::PathBuf;

use anyhow::Result;
use capyard_backup::archive::{Encryption, Recipient};
use capyard_operations::backup::{Backup, check_replaceable};
use capyard_operations::usage_error;

use crate::home::Home;
use crate::output::print_result;
use crate::render::render_snapshot_summary;
use crate::reporter::StderrReporter;
use crate::{builtin, passphrase};

#[derive(clap::Args)]
pub(crate) struct BackupArgs {
    /// The output file. An existing backup is replaced only after the new one is complete
    file: PathBuf,
    /// Encrypt for this age public key, instead of a passphrase from a prompt or
    /// $CAPYARD_BACKUP_PASSPHRASE
    #[arg(long, value_name = "KEY")]
    recipient: Option<String>,
    /// Do not encrypt. Anyone with the file can read the clusters' CA keys and the providers'
    /// credentials
    #[arg(long, conflicts_with = "recipient")]
    no_encrypt: bool,
}

impl BackupArgs {
    pub(super) async fn run(self, home: &Home) -> Result<()> {
        check_replaceable(&self.file)?;
        let api = home.connect_management_cluster().await?;
        let encryption = self.select_encryption()?;
        let move_hints = builtin::build_registry(home, None).move_hints;
        let backup = Backup::capture(&api, &move_hints).await?;
        let report = backup.write_file(&self.file, encryption, &StderrReporter)?;
        let file = report.output_path.display();
        let protection = if self.no_encrypt {
            "The file is NOT encrypted, and contains"
        } else {
            "The file is encrypted, and contains"
        };
        print_result(format_args!(
            "Wrote {file}: {}.\n{protection} the clusters' CAs and the providers' credentials.\n\
             The file contains no workload data from the clusters' own etcd or volumes.",
            render_snapshot_summary(&report.summary)
        ));
        report.check_complete()
    }

    fn select_encryption(&self) -> Result<Encryption<Recipient>> {
        Ok(match &self.recipient {
            // Parse the key here, because clap's error would print the value, which may be a
            // private key.
            Some(key) => Encryption::Key(Recipient::parse(key).ok_or_else(|| {
                usage_error(
                    "--recipient is not an age public key",
                    "set --recipient to the key that starts with age1",
                )
            })?),
            None if self.no_encrypt => Encryption::None,
            None => Encryption::Passphrase(passphrase::read_new_passphrase()?.into()),
        })
    }
}

//! The parts of a KubeadmConfig that cloud-init or Ignition executes.

use capyard_api::model;
pub use capyard_api::parts::{Encoding, SecretKey, SecretSource};

/// A file to write on the machine.
#[model]
pub struct File {
    /// The path of the file on the machine.
    #[field(required, len = 1..=512)]
    pub path: String,
    /// The owner and group of the file, such as root:root.
    #[field(len = 1..=256)]
    pub owner: Option<String>,
    /// The mode in octal, such as "0640".
    #[field(len = 1..=16)]
    pub permissions: Option<String>,
    /// How the content is encoded.
    pub encoding: Option<Encoding>,
    /// Whether to append to the file if it exists.
    pub append: Option<bool>,
    /// Whether cloud-init writes the file in its final stage, after it has created the users and
    /// installed packages.
    pub defer: Option<bool>,
    /// The content of the file. Mutually exclusive with contentFrom.
    #[field(len = 1..=10240)]
    pub content: Option<String>,
    pub content_from: Option<SecretSource>,
    /// Template treats the content as a Go template that may use {{ .controlPlane.version }}. The
    /// default is Raw.
    pub content_format: Option<ContentFormat>,
}

impl File {
    /// Returns the content, with a final newline unless it is empty. Upstream's files end in one,
    /// and manifests that append to a file rely on it.
    pub(crate) fn get_content_with_newline(&self) -> String {
        let mut content = self.content.clone().unwrap_or_default();
        if !content.is_empty() && !content.ends_with('\n') {
            content.push('\n');
        }
        content
    }
}

/// Whether a file's content is written as is, or rendered as a Go template.
#[model]
pub enum ContentFormat {
    Raw,
    Template,
}

/// A user account to create on the machine.
#[model]
pub struct User {
    /// The login name.
    #[field(required, len = 1..=256)]
    pub name: String,
    /// The user's full name, for the GECOS field.
    #[field(len = 1..=256)]
    pub gecos: Option<String>,
    /// Supplementary groups, separated by commas.
    #[field(len = 1..=256)]
    pub groups: Option<String>,
    /// The home directory.
    #[field(len = 1..=256)]
    pub home_dir: Option<String>,
    /// Whether the account is disabled.
    pub inactive: Option<bool>,
    /// The login shell.
    #[field(len = 1..=256)]
    pub shell: Option<String>,
    /// The hash of the password.
    #[field(len = 1..=256)]
    pub passwd: Option<String>,
    pub passwd_from: Option<SecretSource>,
    /// The user's primary group.
    #[field(len = 1..=256)]
    pub primary_group: Option<String>,
    /// Whether password login is disabled.
    pub lock_password: Option<bool>,
    /// A sudoers rule, such as ALL=(ALL) NOPASSWD:ALL.
    #[field(len = 1..=256)]
    pub sudo: Option<String>,
    /// The SSH public keys that are authorized for the user.
    #[field(items = ..=100, each = 1..=2048)]
    pub ssh_authorized_keys: Vec<String>,
}

/// NTP settings.
#[model(non_empty)]
pub struct Ntp {
    /// The NTP servers to synchronize with.
    #[field(items = ..=100, each = 1..=512)]
    pub servers: Vec<String>,
    /// Whether to enable NTP.
    pub enabled: Option<bool>,
}

/// Partitions and file systems to create.
#[model(non_empty)]
pub struct DiskSetup {
    /// The disks to partition.
    #[field(items = ..=100)]
    pub partitions: Vec<Partition>,
    /// The file systems to create.
    #[field(items = ..=100)]
    pub filesystems: Vec<Filesystem>,
}

/// The partition table of one disk.
#[model]
pub struct Partition {
    /// The disk, such as /dev/sdb.
    #[field(required, len = 1..=256)]
    pub device: String,
    /// If true, creates one partition that spans the disk. Use diskLayout for several partitions.
    pub layout: Option<bool>,
    /// Whether to overwrite existing partitions, which destroys their data.
    pub overwrite: Option<bool>,
    /// The partition table type. The default is mbr.
    pub table_type: Option<TableType>,
    /// The partitions, in order.
    #[field(items = 1..=100)]
    pub disk_layout: Vec<PartitionLayout>,
}

/// The type of a partition table.
#[model]
#[serde(rename_all = "lowercase")]
pub enum TableType {
    Mbr,
    Gpt,
}

/// The size and type of one partition.
#[model]
pub struct PartitionLayout {
    /// The partition's size, as a percentage of the disk.
    #[field(required, range = 1..=100)]
    pub percentage: i32,
    /// Linux, LinuxSwap, LinuxRAID, LVM, Fat32, NTFS, LinuxExtended, or a GPT type's GUID.
    #[field(len = 1..=36)]
    pub partition_type: Option<String>,
}

/// A file system to create.
#[model]
pub struct Filesystem {
    /// The disk or partition.
    #[field(required, len = 1..=256)]
    pub device: String,
    /// The file system type, such as ext4.
    #[field(required, len = 1..=128)]
    pub filesystem: String,
    /// The file system label.
    #[field(len = 1..=512)]
    pub label: Option<String>,
    /// A partition's number, or auto, any or none.
    #[field(len = 1..=128)]
    pub partition: Option<String>,
    /// Whether to overwrite an existing file system, which destroys its data.
    pub overwrite: Option<bool>,
    /// An existing file system type that may be overwritten.
    #[field(rename = "replaceFS", len = 1..=128)]
    pub replace_fs: Option<String>,
    /// Additional arguments for mkfs.
    #[field(items = ..=100, each = 1..=256)]
    pub extra_opts: Vec<String>,
}

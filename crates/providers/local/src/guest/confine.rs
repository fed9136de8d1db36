//! Prevents bootstrap data that was written for a virtual machine from changing the host, for
//! example by loading modules or disabling swap.
//!
//! This protects against accidents only. Root in a machine is still root on the host's kernel.

use anyhow::{Context, Result};
use nix::libc::{
    self, BPF_ABS, BPF_JEQ, BPF_JMP, BPF_K, BPF_LD, BPF_RET, BPF_W, sock_filter, sock_fprog,
};
use rustix::thread::{CapabilitySet, remove_capability_from_bounding_set};

const DROPPED_CAPABILITIES: [CapabilitySet; 4] = [
    CapabilitySet::SYS_MODULE,
    CapabilitySet::SYS_BOOT,
    CapabilitySet::SYS_TIME,
    CapabilitySet::SYS_RAWIO,
];
/// These calls require only `CAP_SYS_ADMIN`, which cannot be dropped because containers need it.
const DENIED_SYSTEM_CALLS: [libc::c_long; 2] = [libc::SYS_swapon, libc::SYS_swapoff];
const AUDIT_ARCH: u32 = if cfg!(target_arch = "aarch64") {
    0xC000_00B7
} else {
    0xC000_003E
};

/// Drops capabilities and installs a seccomp filter. Both apply to every program that this process
/// starts afterwards.
pub(crate) fn restrict_privileges() -> Result<()> {
    DROPPED_CAPABILITIES
        .into_iter()
        .try_for_each(remove_capability_from_bounding_set)
        .context("cannot drop capabilities")?;
    install_seccomp_filter().context("cannot install a seccomp filter")
}

/// Calls `prctl` directly, because the seccomp crates set `no_new_privs`, which would break setuid
/// programs in every pod.
#[expect(unsafe_code)]
fn install_seccomp_filter() -> std::io::Result<()> {
    let build_instruction = |code: u32, k: u32, jt: u8, jf: u8| sock_filter {
        code: code as u16,
        jt,
        jf,
        k,
    };
    let load = |offset| build_instruction(BPF_LD | BPF_W | BPF_ABS, offset, 0, 0);
    let compare = |value, skip_if_equal, skip_otherwise| {
        build_instruction(
            BPF_JMP | BPF_JEQ | BPF_K,
            value,
            skip_if_equal,
            skip_otherwise,
        )
    };
    let return_action = |action| build_instruction(BPF_RET | BPF_K, action, 0, 0);
    let mut filter = [
        load(std::mem::offset_of!(libc::seccomp_data, arch) as u32),
        compare(AUDIT_ARCH, 0, 3),
        load(std::mem::offset_of!(libc::seccomp_data, nr) as u32),
        compare(DENIED_SYSTEM_CALLS[0] as u32, 2, 0),
        compare(DENIED_SYSTEM_CALLS[1] as u32, 1, 0),
        return_action(libc::SECCOMP_RET_ALLOW),
        return_action(libc::SECCOMP_RET_ERRNO | libc::EPERM as u32),
    ];
    let program = sock_fprog {
        len: filter.len() as u16,
        filter: filter.as_mut_ptr(),
    };
    // SAFETY: `program` points to `filter` with its true length, and the kernel copies both before
    // it returns.
    let result = unsafe {
        libc::prctl(
            libc::PR_SET_SECCOMP,
            libc::SECCOMP_MODE_FILTER,
            &raw const program,
        )
    };
    if result == 0 {
        Ok(())
    } else {
        Err(std::io::Error::last_os_error())
    }
}

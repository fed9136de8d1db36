//! The allocator reads its options from a symbol that it looks up by name, which the compiler
//! cannot check.

use capyard_testkit::CommandOutput;

use crate::TestDirectory;

#[test]
fn applies_built_in_allocator_options() {
    let output = CommandOutput::capture(
        TestDirectory::with_files(&[("empty", "")])
            .build_command("--version")
            .env("MALLOC_CONF", "confirm_conf:true"),
    );
    assert!(
        output.stderr.contains("Set conf value: narenas:1")
            && output.stderr.contains("value: thp:never"),
        "{output}"
    );
}

//! Handles SIGINT. Every command is safe to interrupt, so it exits immediately and prints the next
//! action.

use std::io::{self, IsTerminal};
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use anyhow::Result;
use capyard_operations::user_error;
use console::Term;
use nix::sys::signal::{SIGINT, SigHandler, SigSet, raise};
use nix::sys::termios::{SetArg, Termios, tcgetattr, tcsetattr};
use tokio::runtime::Builder;
use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::error::report_error;
use crate::output::print_message;
use crate::remote::RemoteArgs;

const INTERRUPTED_MESSAGE: &str = "interrupted; no data was lost";

/// Set while [`fail_on_interrupt`] handles the signal.
static IS_WAITING: AtomicBool = AtomicBool::new(false);

/// Installs a SIGINT handler that prints `fix` and re-raises the signal, so that a calling script
/// stops too. Must be called before the process starts a second thread.
///
/// The handler runs on its own thread, because the command may be blocked at a prompt.
pub(crate) fn exit_on_interrupt(fix: &'static str, remote: RemoteArgs) -> io::Result<()> {
    let runtime = Builder::new_current_thread().enable_io().build()?;
    // Tokio discards a signal that arrives between the installation of its handler and the
    // registration of the listener. A blocked signal stays pending instead.
    let mask = SigSet::from(SIGINT);
    mask.thread_block()?;
    let listener = runtime.block_on(async { listen_unless_ignored() });
    mask.thread_unblock()?;
    let Some(mut interrupt) = listener? else {
        return Ok(());
    };
    let terminal = tcgetattr(io::stdin()).ok();
    thread::Builder::new().spawn(move || {
        while runtime.block_on(interrupt.recv()).is_some() && IS_WAITING.load(Ordering::SeqCst) {}
        restore_terminal(terminal);
        let _ = report_error(&user_error(INTERRUPTED_MESSAGE, fix), &remote);
        let _ = set_interrupt_ignored(false).and_then(|_| raise(SIGINT));
        std::process::exit(1);
    })?;
    Ok(())
}

/// Returns a listener for SIGINT, or `None` if the signal is ignored. A shell ignores it for a
/// background job, and that disposition must be kept.
fn listen_unless_ignored() -> io::Result<Option<Signal>> {
    if set_interrupt_ignored(false)? {
        set_interrupt_ignored(true)?;
        return Ok(None);
    }
    signal(SignalKind::interrupt()).map(Some)
}

/// Shows the cursor and restores `initial_settings`, because a passphrase prompt disables echo.
fn restore_terminal(initial_settings: Option<Termios>) {
    if let Some(settings) = initial_settings
        && tcgetattr(io::stdin()).is_ok_and(|current| current != settings)
    {
        let _ = tcsetattr(io::stdin(), SetArg::TCSANOW, &settings);
    }
    if io::stderr().is_terminal() {
        let _ = Term::stderr().show_cursor();
        print_message("");
    }
}

/// Awaits `wait`, which must only observe work that continues without this process. SIGINT then
/// returns an error with `fix`, as a timeout does.
pub(crate) async fn fail_on_interrupt<T>(
    fix: &'static str,
    wait: impl Future<Output = Result<T>>,
) -> Result<T> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    IS_WAITING.store(true, Ordering::SeqCst);
    tokio::select! {
        result = wait => {
            IS_WAITING.store(false, Ordering::SeqCst);
            result
        }
        _ = interrupt.recv() => Err(user_error(INTERRUPTED_MESSAGE, fix)),
    }
}

/// Sets the disposition of SIGINT, and returns whether the signal was ignored before.
#[expect(unsafe_code)]
fn set_interrupt_ignored(is_ignored: bool) -> nix::Result<bool> {
    let disposition = if is_ignored {
        SigHandler::SigIgn
    } else {
        SigHandler::SigDfl
    };
    // SAFETY: neither disposition runs a handler, and the previous handler is only compared, never
    // called.
    unsafe { nix::sys::signal::signal(SIGINT, disposition) }
        .map(|previous| matches!(previous, SigHandler::SigIgn))
}

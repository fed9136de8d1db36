//! Variables that describe the operator's shell or login session. In a manifest, they refer to a
//! shell on the machine.

const NAMES: &str = "_ COLORTERM COLUMNS DBUS_SESSION_BUS_ADDRESS DISPLAY EDITOR ENV EUID GID GROUPS HISTFILE HISTSIZE \
    HOME HOST HOSTNAME HOSTTYPE IFS KUBECONFIG LANG LANGUAGE LINENO LINES LOGNAME MACHTYPE MAIL MANPATH OLDPWD OPTARG \
    OPTIND OSTYPE PAGER PATH PIPESTATUS PPID PROMPT_COMMAND PS1 PS2 PS3 PS4 PWD RANDOM REPLY SECONDS SHELL SHELLOPTS \
    SHLVL SSH_AGENT_PID SSH_AUTH_SOCK SSH_CLIENT SSH_CONNECTION SSH_TTY TEMP TERM TMP TMPDIR TMUX TZ UID USER USERNAME \
    USERPROFILE VISUAL WAYLAND_DISPLAY BASH BASHOPTS BASHPID LD_LIBRARY_PATH LD_PRELOAD";
const PREFIXES: [&str; 7] = ["BASH_", "DYLD_", "LC_", "SUDO_", "TERM_", "XDG_", "ZSH_"];

/// Returns whether `name` is set by a shell or a login session.
pub(super) fn is_shell_variable(name: &str) -> bool {
    NAMES.split(' ').any(|known| known == name)
        || PREFIXES.iter().any(|prefix| name.starts_with(prefix))
}

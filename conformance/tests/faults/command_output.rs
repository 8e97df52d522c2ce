//! The `cleat` command with no user behind it, or with nowhere to write.

use cleat_conformance::lists::{self, V4};
use cleat_conformance::{Node, paths};

fn node_with_a_list() -> Node {
    let node = Node::boot();
    node.write(paths::LIST, &lists::bridged(V4).to_string());
    node
}

#[test]
fn a_command_that_cannot_write_exits_1() {
    let node = node_with_a_list();
    let to_full_disk = ["sh", "-c", r#"exec "$0" "$@" >/dev/full"#];
    for line in [
        "metrics",
        "ls",
        "ls --json",
        "doctor",
        "gc",
        "man",
        "completions bash",
        "install /run/plugins",
        "--help",
        "--version",
    ] {
        let reply = node.cleat(line.split(' ')).wrapped(&to_full_disk).run();
        assert_eq!(reply.status.code(), Some(1), "{line}: {reply:?}");
        assert!(reply.stderr.contains("No space left"), "{line}: {reply:?}");
    }
}

#[test]
fn a_closed_pipe_is_no_error() {
    let node = node_with_a_list();
    node.run("mkfifo /run/pipe");
    let script = r#"exec 3<>/run/pipe >/run/pipe 3<&-; exec "$0" "$@""#;
    for command in ["metrics", "man", "--help"] {
        let reply = node.cleat([command]).wrapped(&["sh", "-c", script]).run();
        assert_eq!(reply.success().stderr, "");
    }
}

#[test]
fn commands_run_with_no_home_for_a_user_who_is_not_in_passwd() {
    let node = node_with_a_list();
    node.write("/run/nsswitch.conf", "passwd: files systemd\n");
    node.run("mount --bind /run/nsswitch.conf /etc/nsswitch.conf");
    node.install_program(&paths::cleat(), "/run/cleat-copy".as_ref());
    let as_nobody_known = [
        "setpriv",
        "--reuid=54321",
        "--regid=54321",
        "--clear-groups",
    ];
    for command in ["ls", "doctor", "gc", "metrics"] {
        let call = node.command("/run/cleat-copy").arg(command);
        let reply = call.wrapped(&as_nobody_known).run();
        assert!(reply.status.code().is_some(), "{command}: {reply:?}");
    }
}

/// Whatever loads an NSS module reads their config first. clippy.toml forbids the usual calls.
#[test]
fn no_command_looks_for_nss_modules() {
    let node = node_with_a_list();
    let traced = ["strace", "-e", "trace=%file"];
    for line in ["ls", "doctor --probe", "gc", "metrics", "log", "rollback"] {
        let reply = node.cleat(line.split(' ')).wrapped(&traced).run();
        assert!(reply.stderr.contains("execve("), "{line}: {reply:?}");
        assert!(!reply.stderr.contains("nsswitch.conf"), "{line}");
    }
}

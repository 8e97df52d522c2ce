//! How the commands behave at a terminal, in a pipe and without root.

use cleat_conformance::paths;

use crate::scene::Scene;

/// The commands that change nothing.
const READERS: [&str; 5] = ["ls", "doctor", "gc --dry-run", "log", "metrics"];

/// Makes a copy of `cleat` that any user can run, wherever the checkout is, and returns its path.
fn copy(scene: &Scene) -> &'static str {
    scene.install_program(&paths::cleat(), "/run/cleat-copy".as_ref());
    "/run/cleat-copy"
}

#[test]
fn a_pods_name_cannot_inject_escapes_or_lines() {
    let scene = Scene::bridged();
    let pod = scene
        .pod("evil")
        .with_args("IgnoreUnknown=1;K8S_POD_NAME=a\x1b[2J\nforged\u{9b}\u{202e}\r");
    scene.network.start(&pod);
    scene.kill(&pod);
    for reader in ["ls", "doctor", "gc --dry-run", "log"] {
        for command in [reader, &format!("{reader} --json")] {
            let shown = scene.cli(command).stdout;
            assert!(shown.contains("forged"), "{command}: {shown}");
            assert!(!shown.contains("\nforged"), "{command}: {shown}");
            assert!(
                !shown.contains(['\x1b', '\r', '\u{9b}', '\u{202e}']),
                "{command}: {shown:?}"
            );
        }
    }
}

#[test]
fn colour_appears_only_on_a_terminal() {
    let scene = Scene::bridged();
    let line = format!("{} doctor", copy(&scene));
    let on_terminal = scene
        .command("script")
        .args(["-qec", &line, "/dev/null"])
        .env("CNI_PATH", scene.plugin_dir());
    assert!(on_terminal.run().stdout.contains("\x1b[32mHealthy."));
    for plain in [on_terminal.env("NO_COLOR", "1").run(), scene.cli("doctor")] {
        assert!(plain.stdout.contains("\nHealthy.") && !plain.stdout.contains('\x1b'));
    }
}

#[test]
fn a_closed_pipe_is_quiet() {
    let scene = Scene::bridged();
    let _web = scene.start("web");
    scene.run("mkfifo /run/pipe");
    for command in READERS.into_iter().chain(["man", "--help"]) {
        // The pipe's only reader is closed before the command starts.
        let line = format!(
            "exec 3<>/run/pipe 4>/run/pipe 3<&-; exec {} {command} >&4",
            copy(&scene)
        );
        let reply = scene
            .command("sh")
            .args(["-c", &line])
            .env("CNI_PATH", scene.plugin_dir())
            .run()
            .success();
        assert_eq!(reply.stderr, "", "{command}");
    }
}

#[test]
fn without_root_the_commands_say_what_they_could_not_see() {
    let scene = Scene::bridged();
    let _web = scene.start("web");
    let program = copy(&scene);
    let as_nobody = |line: &str| {
        let user = ["--reuid=65534", "--regid=65534", "--clear-groups", program];
        scene
            .command("setpriv")
            .args(user)
            .args(line.split(' '))
            .env("CNI_PATH", scene.plugin_dir())
            .run()
    };
    for (command, code) in [
        ("ls", 0),
        ("doctor", 2),
        ("doctor --fix --probe", 2),
        ("gc", 1),
        ("release 10.1.0.2", 1),
        ("log", 1),
        ("metrics", 0),
    ] {
        let reply = as_nobody(command);
        assert_eq!(reply.status.code(), Some(code), "{command}: {reply:?}");
        assert!(
            (reply.stdout + &reply.stderr).contains("run as root"),
            "{command}"
        );
    }
    let listing = as_nobody("ls").stdout;
    assert!(
        listing.contains("1 of 253") && listing.contains("10.1.0.2"),
        "{listing}"
    );
    scene.run("chmod 700 /var/lib/cni");
    let listing = as_nobody("ls").success().stdout;
    assert!(listing.contains("testnet"), "{listing}");
    assert!(
        !listing.contains("of 253"),
        "a store that cannot be listed is not empty"
    );
}

/// The names in the list of commands that `--help` prints.
fn listed_commands(help: &str) -> Vec<&str> {
    let (_, list) = help.split_once("\nCommands:\n").unwrap();
    let mut commands = Vec::new();
    for line in list.lines() {
        match line.split_whitespace().next() {
            None => break,
            Some("help") => {}
            Some(command) => commands.push(command),
        }
    }
    commands
}

/// Whether `word` stands on its own. Any shell script has "ls" in "else", and "man" in "command".
fn has_word(text: &str, word: &str) -> bool {
    text.split(|letter: char| !letter.is_alphanumeric())
        .any(|found| found == word)
}

#[test]
fn every_command_has_an_example_a_section_of_the_manual_and_a_completion() {
    let scene = Scene::bridged();
    let help = scene.cli("--help").success().stdout;
    let manual = scene.cli("man").success().stdout;
    let commands = listed_commands(&help);
    assert!(commands.contains(&"doctor"));
    let completions = ["bash", "zsh", "fish"]
        .map(|shell| scene.cli(&format!("completions {shell}")).success().stdout);
    for command in commands {
        let own_help = scene.cli(&format!("{command} --help")).stdout;
        assert!(
            own_help.contains(&format!("  cleat {command}")),
            "{command}"
        );
        assert!(
            manual.contains(&format!(".SH \"CLEAT {}\"", command.to_uppercase())),
            "{command}"
        );
        assert!(
            completions.iter().all(|script| has_word(script, command)),
            "{command}"
        );
    }
    scene
        .command("bash")
        .arg("-n")
        .stdin(&*completions[0])
        .run()
        .success();
}

#[test]
fn a_fifo_in_a_files_place_hangs_no_command() {
    let scene = Scene::bridged();
    scene.run("mkdir -p /var/lib/cni/networks/odd /var/log/cleat");
    scene.run("mkfifo /var/lib/cni/networks/odd/lock /var/log/cleat/calls.log /etc/cni/cleat.json");
    for command in READERS {
        let limited = scene
            .command("timeout")
            .args(["20", copy(&scene)])
            .args(command.split(' '));
        limited.env("CNI_PATH", scene.plugin_dir()).run().success();
    }
}

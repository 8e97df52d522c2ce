//! A job in Nomad's bridge mode, whose network has no list on disk.

use std::fs;

use cleat_conformance::{Node, Reply, paths};
use serde_json::json;

use crate::machine::{Daemon, Machine, PLUGINS, fetch, sandboxed};

const CONFIG: &str = "/etc/nomad.json";
const WEB_ROOT: &str = "/run/www";

fn start_agent(machine: &Machine) -> Daemon<'_> {
    // Nomad looks for a cloud's metadata service. It must find no way to one.
    assert_eq!(machine.run("ip route show default"), "");
    let unwanted = "env_aws,env_gce,env_azure,env_digitalocean,consul,vault";
    let config = json!({
        "data_dir": "/var/lib/nomad", "disable_update_check": true,
        "advertise": {"http": Node::V4, "rpc": Node::V4, "serf": Node::V4},
        "consul": {"auto_advertise": false, "server_auto_join": false, "client_auto_join": false},
        "server": {"enabled": true, "bootstrap_expect": 1},
        "client": {
            "enabled": true, "network_interface": "uplink", "cpu_total_compute": 2000,
            "cni_path": PLUGINS, "cni_config_dir": "/opt/cni/config",
            "options": {"fingerprint.denylist": unwanted},
        },
        "plugin": {"raw_exec": {"config": {"enabled": true}}},
    });
    machine.write(CONFIG, &config.to_string());
    machine.start_peer("nomad", &format!("agent -config {CONFIG}"))
}

fn nomad(machine: &Machine, line: &str) -> Reply {
    let command = machine.command(paths::peer("bin/nomad"));
    command.args(line.split(' ')).run()
}

/// Runs the job `shop`, which answers on the host port 8080.
fn run_job(machine: &Machine) {
    let who = format!("{WEB_ROOT}/cgi-bin/who");
    machine.write(&who, "#!/bin/sh\necho\necho \"shop $REMOTE_ADDR\"\n");
    machine.run(&format!("chmod 755 {who}"));
    let server = json!({"command": paths::tool("busybox"), "args": ["httpd", "-f", "-p0.0.0.0:80", "-h", WEB_ROOT]});
    let group = json!({
        "Name": "web", "Tasks": [{"Name": "httpd", "Driver": "raw_exec", "Config": server}],
        "Networks": [{"Mode": "bridge", "ReservedPorts": [{"Label": "http", "Value": 8080, "To": 80}]}],
    });
    let job = json!({"Job": {"ID": "shop", "Name": "shop", "TaskGroups": [group]}});
    machine.write("/run/shop.json", &job.to_string());
    machine.wait_until("Nomad has registered the node", || {
        machine.log("nomad").contains("node registration complete")
    });
    nomad(machine, "job run -detach -json /run/shop.json").success();
}

#[test]
fn a_job_is_networked_shown_mended_and_kept_by_a_restarted_agent() {
    sandboxed(|machine| {
        machine.install(&["bridge", "firewall", "host-local", "loopback", "portmap"]);
        let agent = start_agent(machine);
        run_job(machine);
        assert_eq!(machine.wait_for_host_port(8080).server, "shop");
        machine.assert_healthy();
        let found = machine.cli("ls shop --json").success().json();
        assert_eq!(found["attachments"][0]["pod"], "default/shop", "{found:#}");
        machine.cli("doctor --probe").success();
        let trace = format!("trace default/shop {}:80", Node::OUTSIDE_V4);
        machine.cli(&trace).success();

        for (fault, check) in [
            ("nft flush ruleset", "lost-rules"),
            ("ip link del nomad", "lost-bridge"),
        ] {
            machine.run(fault);
            assert_eq!(fetch(&machine.outside, Node::V4, 8080), None);
            machine.assert_finding(check, &["default/shop"]);
            machine.cli("doctor --fix").success();
            machine.wait_for_host_port(8080);
            machine.assert_healthy();
        }
        fs::remove_file(format!("{PLUGINS}/firewall")).unwrap();
        machine.assert_finding("missing-plugin", &["firewall", "nomad"]);
        machine.cli("doctor --fix").success();

        let has_been_checked = || machine.cli("metrics").stdout.contains(r#"verb="CHECK""#);
        assert!(!has_been_checked());
        agent.end_with("TERM");
        start_agent(machine);
        machine.wait_until("the agent has sent CHECK", has_been_checked);
        machine.wait_until("the server answers", || {
            nomad(machine, "job status shop").status.success()
        });
        assert_eq!(machine.wait_for_host_port(8080).server, "shop");
        let after = machine.cli("ls shop --json").success().json();
        assert_eq!(after["attachments"], found["attachments"]);
        assert!(!machine.log("nomad").contains("prerun failed"));

        nomad(machine, "job stop -detach -purge shop").success();
        machine.wait_until_clean();
    });
}

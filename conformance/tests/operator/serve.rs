//! `cleat serve`.

use std::fs;
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use cleat_conformance::Protocol::Tcp;
use cleat_conformance::{Node, Running, eventually, paths};
use nix::sys::signal::Signal;

use crate::flows::Street;
use crate::scene::Scene;

const DEPLOY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../deploy");

struct Server {
    process: Running,
}

impl Server {
    /// The calling thread is on the node, and so are its sockets.
    fn start(scene: &Scene, flags: &[&str]) -> Server {
        let command = scene.cleat(["serve", "--interval", "100ms"]).args(flags);
        let server = Server {
            process: command.spawn(),
        };
        eventually("it listens", || connect().is_ok());
        server.await_looks(1);
        server
    }

    fn metric(&self, name: &str) -> Option<u64> {
        let page = get("/metrics");
        let mut lines = page.lines();
        let value = lines.find_map(|line| line.strip_prefix(name)?.strip_prefix(' '));
        value.map(|value| value.parse().unwrap())
    }

    fn await_looks(&self, count: u64) {
        let looks = || {
            self.metric(r#"cleat_looks_total{outcome="success"}"#)
                .unwrap()
        };
        let wanted = looks() + count;
        eventually("it has looked", || looks() >= wanted);
    }

    #[track_caller]
    fn await_metric(&self, name: &str, value: u64) {
        eventually(&format!("{name} is {value}"), || {
            self.metric(name) == Some(value)
        });
    }

    /// Returns what it has printed.
    fn stop(self) -> String {
        self.process.signal(Signal::SIGTERM);
        self.process.wait().success().stdout
    }
}

fn connect() -> std::io::Result<TcpStream> {
    let stream = TcpStream::connect(SocketAddr::from(([127, 0, 0, 1], 9737)))?;
    stream.set_read_timeout(Some(Duration::from_secs(60)))?;
    Ok(stream)
}

fn exchange(request: &[u8]) -> String {
    let mut stream = connect().unwrap();
    stream.write_all(request).unwrap();
    let mut answer = String::new();
    // The server may close with some of the request unread.
    _ = stream.read_to_string(&mut answer);
    answer
}

fn get(path: &str) -> String {
    exchange(format!("GET {path} HTTP/1.1\r\nHost: node\r\n\r\n").as_bytes())
}

#[test]
fn it_restores_the_rules_and_a_plugins_file_and_logs_and_counts_that() {
    let street = Street::new();
    let scene = &street.scene;
    let server = Server::start(scene, &[]);
    assert!(get("/healthz").starts_with("HTTP/1.1 200"));

    scene.run("nft flush ruleset");
    fs::remove_file(scene.plugin_dir().join("portmap")).unwrap();
    server.await_looks(2);
    street.outside.assert_reaches(Node::V4, 8080, &street.web);
    assert!(scene.plugin_dir().join("portmap").exists());
    assert!(get("/healthz").starts_with("HTTP/1.1 200"));
    for check in ["lost-rules", "missing-plugin"] {
        let name = format!(r#"cleat_repairs_total{{check="{check}",outcome="success"}}"#);
        assert!(server.metric(&name) >= Some(1), "{}", get("/metrics"));
    }
    let page = get("/metrics");
    let (_, page) = page.split_once("\r\n\r\n").unwrap();
    let promtool = scene.command("promtool");
    promtool
        .args(["check", "metrics"])
        .stdin(page)
        .run()
        .success();

    let printed = server.stop();
    assert!(
        printed.contains("FIXED") && printed.contains("portmap"),
        "{printed}"
    );
    assert!(scene.cli("log").stdout.contains("serve"));
}

#[test]
fn what_it_cannot_repair_is_a_metric_until_the_admin_cures_it() {
    let street = Street::new();
    let server = Server::start(&street.scene, &[]);
    street.run("iptables -P FORWARD DROP");
    let unrepaired = r#"cleat_unrepaired{check="forward-drop",reason="manual"}"#;
    server.await_metric(unrepaired, 1);
    let health = get("/healthz");
    assert!(health.starts_with("HTTP/1.1 503") && health.contains("forward-drop"));

    street.run("iptables -P FORWARD ACCEPT");
    eventually("it is over", || server.metric(unrepaired).is_none());
    assert!(get("/healthz").starts_with("HTTP/1.1 200"));
    let printed = server.stop();
    assert_eq!(printed.matches("PROBLEM").count(), 1, "{printed}");
    assert_eq!(printed.matches("OVER").count(), 1, "{printed}");
}

#[test]
fn with_its_flag_it_only_reports() {
    let street = Street::new();
    street.run("ip link del cni0");
    let server = Server::start(&street.scene, &["--report-only"]);
    server.await_metric(
        r#"cleat_unrepaired{check="lost-bridge",reason="report-only"}"#,
        1,
    );
    assert!(street.scene.link("cni0").is_null());
}

#[test]
fn it_backs_off_from_a_repair_that_keeps_being_undone_and_makes_the_others() {
    let scene = Scene::bridged();
    let web = scene.kubernetes_pod("web");
    let added = scene.network.start(&web);
    let server = Server::start(&scene, &[]);
    let held_back = r#"cleat_unrepaired{check="host-link",reason="backoff"}"#;
    eventually("it backs off", || {
        scene.run(&format!("ip link set {} nomaster", added.host_link()));
        server.await_looks(1);
        server.metric(held_back).is_some()
    });
    fs::remove_file(scene.plugin_dir().join("portmap")).unwrap();
    server.await_metric(
        r#"cleat_repairs_total{check="missing-plugin",outcome="success"}"#,
        1,
    );
    eventually("it tries again", || server.metric(held_back).is_none());
    scene.assert_reaches(added.v4(), 80, &web);
}

#[test]
fn it_listens_on_loopback_unless_told_an_address() {
    let scene = Scene::bridged();
    let outside = scene.outside();
    let ask = || {
        let url = format!("http://{}:9737/metrics", Node::V4);
        outside.command("curl").args(["-sfm", "5", &url]).run()
    };
    let server = Server::start(&scene, &[]);
    assert!(!ask().status.success());
    let second = scene.cli("serve");
    assert_eq!(second.status.code(), Some(1));
    assert!(second.stderr.contains("--listen"), "{}", second.stderr);
    server.stop();

    let _server = scene.cleat(["serve", "--listen", Node::V4]).spawn();
    eventually("it answers", || ask().stdout.contains("cleat_looks_total"));
    assert!(connect().is_err());
}

#[test]
fn it_only_reads_and_has_limits_on_a_requests_size_and_time() {
    let scene = Scene::bridged();
    let _server = Server::start(&scene, &[]);
    let status = |request: &[u8]| exchange(request).split(' ').nth(1).map(String::from);
    assert_eq!(status(b"POST /metrics HTTP/1.1\r\n\r\n").unwrap(), "405");
    assert_eq!(status(b"GET /fix HTTP/1.1\r\n\r\n").unwrap(), "404");
    assert_eq!(status(b"\x16\x03\x01\r\n\r\n").unwrap(), "400");
    let mut long = b"GET /metrics HTTP/1.1\r\nCookie: ".to_vec();
    long.resize(8192, b'x');
    assert_eq!(status(&long).unwrap(), "431");
    assert!(exchange(b"HEAD /metrics HTTP/1.0\r\n\r\n").ends_with("\r\n\r\n"));

    let mut idlers: Vec<TcpStream> = (0..100).map(|_| connect().unwrap()).collect();
    assert!(get("/healthz").starts_with("HTTP/1.1 200"));
    for idler in &mut idlers {
        assert_eq!(idler.read_to_end(&mut Vec::new()).unwrap(), 0);
    }
}

#[test]
fn it_harms_no_pod_that_starts_or_stops_meanwhile() {
    let scene = Scene::bridged();
    let server = Server::start(&scene, &[]);
    cleat_conformance::at_once(0..3, |worker| {
        for round in 0..25 {
            let pod = scene.kubernetes_pod(&format!("pod-{worker}-{round}"));
            let pod = pod.publish(Tcp, 8080 + worker, 80);
            scene.network.start(&pod);
            scene.assert_reaches("127.0.0.1", 8080 + worker, &pod);
            scene.network.del(&pod).unwrap();
        }
    });
    server.await_looks(2);
    let printed = server.stop();
    assert_eq!(printed.lines().count(), 1, "{printed}");
    scene.assert_clean();
}

#[test]
fn the_alert_rules_fire_as_their_tests_say() {
    let node = Node::boot();
    let promtool = node.command("promtool");
    let tests = concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/alerts.test.yaml");
    promtool.args(["test", "rules", tests]).run().success();
}

#[test]
fn the_alert_rules_use_only_metrics_that_exist() {
    let street = Street::new();
    street.run("ip link del cni0; iptables -P FORWARD DROP");
    let _server = Server::start(&street.scene, &[]);
    let page = get("/metrics");
    let rules = fs::read_to_string(format!("{DEPLOY}/alerts.yaml")).unwrap();
    let words = rules.split(|c: char| !c.is_ascii_alphabetic() && c != '_');
    let names: Vec<&str> = words.filter(|word| word.starts_with("cleat_")).collect();
    assert!(names.len() > 5);
    for name in names {
        assert!(
            page.contains(&format!("# TYPE {name} ")),
            "no {name} in {page}"
        );
    }
}

#[test]
fn systemd_accepts_the_unit() {
    let node = Node::boot();
    node.run("mount -t tmpfs tmpfs /usr/local/bin");
    node.install_program(&paths::cleat(), "/usr/local/bin/cleat".as_ref());
    let verify = node.command("systemd-analyze").arg("verify");
    let reply = verify
        .arg(format!("{DEPLOY}/cleat-serve.service"))
        .run()
        .success();
    assert_eq!(reply.stderr, "");
}

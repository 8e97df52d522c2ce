//! What `cleat serve` costs on a full and healthy node.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::Path;
use std::thread::sleep;
use std::time::Duration;

use cleat_conformance::eventually;
use nix::sys::signal::Signal;

use crate::contender::Contender;
use crate::cost::Cost;
use crate::report::{Report, Target};
use crate::rig::Rig;
use crate::units::{BYTES_PER_KIB, BYTES_PER_MB};

const USUAL_INTERVAL_MS: f64 = 30_000.0;
/// The server runs for this long, with a look every second.
const RUNNING_TIME: Duration = Duration::from_secs(10);
const LOOKS: &str = r#"cleat_looks_total{outcome="success"} "#;

pub fn run(report: &mut Report, disk: &Path, pods: u16) {
    let cleat = Contender::cleat();
    let rig = Rig::new(&cleat, disk);
    let _jobs = rig.started_jobs(pods);

    let mut looks = 0.0;
    let mut resident_bytes = 0.0;
    let cost = Cost::of(|| {
        let server = rig.cleat("serve --interval 1s").spawn();
        sleep(RUNNING_TIME);
        assert_eq!(get(&rig, "healthz"), "ok\n");
        // Just after a look has ended, none is running.
        let earlier = count_looks(&rig);
        eventually("a look has ended", || {
            looks = count_looks(&rig);
            looks > earlier
        });
        resident_bytes = resident_size(server.pid());
        server.signal(Signal::SIGTERM);
        server.wait().success();
    });

    let title = format!("`cleat serve` with {pods} pods");
    let memory = resident_bytes / BYTES_PER_MB;
    report.figure(
        &format!("{title}: memory between looks"),
        memory,
        "MB",
        Target::AtMost(10.0),
    );
    let share = 100.0 * cost.cpu_ms / looks / USUAL_INTERVAL_MS;
    report.figure(
        &format!("{title}: CPU"),
        share,
        "% of a core",
        Target::AtMost(1.0),
    );
}

/// Asks with no program, whose CPU time would be counted.
fn get(rig: &Rig, page: &str) -> String {
    let answer = rig.node.enter(|| {
        let mut stream = TcpStream::connect("127.0.0.1:9737")?;
        stream.write_all(format!("GET /{page} HTTP/1.0\r\n\r\n").as_bytes())?;
        let mut answer = String::new();
        stream.read_to_string(&mut answer).map(|_| answer)
    });
    let answer = answer.expect("the server answers");
    answer.split_once("\r\n\r\n").expect("a body").1.into()
}

fn count_looks(rig: &Rig) -> f64 {
    let page = get(rig, "metrics");
    let count = page.lines().find_map(|line| line.strip_prefix(LOOKS));
    count.expect("a count").parse().expect("a number")
}

fn resident_size(process: u32) -> f64 {
    let status = fs::read_to_string(format!("/proc/{process}/status")).expect("it runs");
    let size = status.lines().find_map(|line| line.strip_prefix("VmRSS:"));
    let kibibytes = size.expect("a size").trim().trim_end_matches(" kB");
    kibibytes.parse::<f64>().expect("a number") * BYTES_PER_KIB
}

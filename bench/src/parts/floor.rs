//! What no plugin can avoid: the bare program's ADD, and the kernel's wait when a veth is deleted.

use std::io::Write;
use std::ops::Range;
use std::path::Path;

use nix::libc::{AF_NETLINK, NLM_F_REQUEST, RTM_DELLINK};
use socket2::{Socket, Type};

use super::burst::{AT_A_TIME, median_burst_ms};
use crate::contender::{Contender, Kind};
use crate::cost::{cpu_times, wall_times};
use crate::report::{Report, Target};
use crate::rig::Rig;
use crate::statistics::median;

/// This many pods get a DEL, and as many have only their veth deleted, in turns.
const DELETIONS: u16 = 41;
const MOST_MS_ABOVE_THE_FLOOR: Target = Target::AtMost(5.0);

// A request is a `nlmsghdr` followed by an `ifinfomsg`. These are the places of its fields.
const REQUEST_SIZE: usize = 32;
const NLMSG_LEN: Range<usize> = 0..4;
const NLMSG_TYPE: Range<usize> = 4..6;
const NLMSG_FLAGS: Range<usize> = 6..8;
const IFI_INDEX: Range<usize> = 20..24;

pub fn run(report: &mut Report, disk: &Path, pods: u16) {
    for kind in [Kind::Bare, Kind::BareWithRules] {
        measure_adds(report, &Contender::of(kind), disk, pods);
    }
    compare_deletions(report, disk);
}

fn measure_adds(report: &mut Report, bare: &Contender, disk: &Path, pods: u16) {
    let adds = Rig::new(bare, disk).fill(pods);
    let figures = [
        ("ADD".to_owned(), median(&wall_times(&adds))),
        ("CPU for an ADD".into(), median(&cpu_times(&adds))),
        (
            format!("{} ADDs, {AT_A_TIME} at a time", pods - 1),
            median_burst_ms(bare, disk, pods, |_| ()),
        ),
    ];
    for (title, ms) in figures {
        report.figure(&format!("{}: {title}", bare.name), ms, "ms", Target::None);
    }
}

fn compare_deletions(report: &mut Report, disk: &Path) {
    let cleat = Contender::cleat();
    let rig = Rig::new(&cleat, disk);
    let jobs = rig.started_jobs(2 * DELETIONS);
    let open = || Socket::new(AF_NETLINK.into(), Type::RAW, None).expect("a netlink socket");
    let mut socket = rig.node.enter(open);
    let mut dels = Vec::new();
    let mut floors = Vec::new();
    for pair in jobs.chunks_exact(2) {
        dels.push(rig.time(|| pair[0].del()));
        rig.assert_detached(&pair[0]);

        let pod = &pair[1].pod;
        let host_link = pod.link(&pod.ifname)["link_index"]
            .as_u64()
            .expect("a veth");
        let request = deletion_request(host_link as u32);
        // The kernel does the work inside the write.
        floors.push(rig.time(|| socket.write_all(&request).expect("a request")));
        assert!(pod.link(&pod.ifname).is_null());
    }
    let floor = median(&wall_times(&floors));
    report.figure(
        "Deleting a veth, and nothing else",
        floor,
        "ms",
        Target::None,
    );
    let above = median(&wall_times(&dels)) - floor;
    report.figure(
        "DEL takes longer than that by",
        above,
        "ms",
        MOST_MS_ABOVE_THE_FLOOR,
    );
}

fn deletion_request(index: u32) -> [u8; REQUEST_SIZE] {
    let mut message = [0; REQUEST_SIZE];
    message[NLMSG_LEN].copy_from_slice(&(REQUEST_SIZE as u32).to_ne_bytes());
    message[NLMSG_TYPE].copy_from_slice(&RTM_DELLINK.to_ne_bytes());
    message[NLMSG_FLAGS].copy_from_slice(&(NLM_F_REQUEST as u16).to_ne_bytes());
    message[IFI_INDEX].copy_from_slice(&index.to_ne_bytes());
    message
}

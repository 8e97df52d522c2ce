//! What must hold after each round, and at the end. A round's checks start no program.

use std::collections::BTreeMap;
use std::fs;
use std::net::{IpAddr, UdpSocket};
use std::time::Duration;

use cleat_conformance::Protocol::Tcp;
use cleat_conformance::at_once;
use cleat_conformance::configs::{SMALL, sized, stem};
use cleat_conformance::reach::{NODE, assert_published, assert_reaches};
use cleat_conformance::scene::Scene;
use cleat_conformance::started::Started;

use super::mix::Hazard;
use super::operation::{BootId, Maker, SUBNET_CHOICES};
use super::runtimes::network_of;
use super::state::{Rules, Tenant};
use super::world::World;

/// The node refuses a closed port at once, so this is seldom waited out.
const BRIEFLY: Duration = Duration::from_millis(100);

pub fn after_round(world: &World) {
    assert_no_duplicate(world.pods.tenants().filter_map(Tenant::started));
    assert_tenants_unharmed(world);
    if !world.pods.has_stale_rules {
        for port in &world.pods.closed_ports {
            assert_closed(world, *port);
        }
    }
}

/// With no DEL and no GC for the dead, the whole free range can be allocated. The DELs of the
/// running pods then leave a clean node.
pub fn at_end(world: &World) {
    let mut bridged = vec![];
    let mut vendors = vec![];
    for tenant in world.pods.tenants() {
        match tenant.started() {
            None => world.kill(tenant),
            Some(pod) if tenant.maker == Maker::Vendor => vendors.push(pod),
            Some(pod) => bridged.push(pod),
        }
    }
    for number in 0..SUBNET_CHOICES {
        let subnets = world.mix.subnets(number);
        let scene = world.node().with_list(sized(&subnets, SMALL));
        fill(&scene, &subnets, &mut bridged);
    }
    let vendor = world.runtimes.for_del(Maker::Vendor, BootId::Real);
    if world.mix.has(Hazard::VendorPods) {
        fill(vendor, &world.mix.subnets(SUBNET_CHOICES), &mut vendors);
    }
    assert_tenants_unharmed(world);

    at_once(&vendors, |pod| vendor.del(pod));
    at_once(&bridged, |pod| world.node().del(pod));
    if world.pods.has_untraceable_rules {
        for pod in &world.pods.references {
            world.node().del(&pod.with_netns(""));
        }
    }
    world.node().assert_clean();
}

/// Adds pods to `running` until they hold every address of the range.
fn fill(scene: &Scene, subnets: &str, running: &mut Vec<Started>) {
    let fillers = scene.fill();
    running.extend(fillers.clone());
    assert_no_duplicate(running.iter().cloned());
    scene.assert_working(&fillers);
    let held = running.iter().filter(|pod| lies_in(pod, subnets)).count();
    assert_eq!(held, SMALL, "{subnets} is full with {running:?}");
}

/// Whether a pod's IPv4 address is in the first of these subnets.
fn lies_in(pod: &Started, subnets: &str) -> bool {
    pod.added.v4().to_string().starts_with(stem(subnets))
}

fn assert_no_duplicate(pods: impl Iterator<Item = Started>) {
    let mut holders = BTreeMap::new();
    for pod in pods {
        for address in pod.added.addresses() {
            if let Some(other) = holders.insert(address, pod.container_id.clone()) {
                panic!("{address} was given to {other} and to {}", pod.name());
            }
        }
    }
}

/// Each running pod has everything that no fault has taken from it.
fn assert_tenants_unharmed(world: &World) {
    for tenant in world.pods.tenants() {
        let Some(pod) = tenant.started() else {
            continue;
        };
        for address in pod.added.addresses() {
            if tenant.has_lease {
                assert_leased(tenant, address);
            }
            if tenant.is_cut_off {
                let bound = pod.enter(|| UdpSocket::bind((address, 0)));
                assert!(bound.is_ok(), "{pod:?} has lost {address}: {bound:?}");
            } else {
                assert_reaches(world.node(), address, 80, pod.name());
            }
        }
        if tenant.rules == Rules::Present && !tenant.is_cut_off {
            assert_published(&world.outside, tenant.port, pod.name());
            // The vendor's list has no masquerade.
            if tenant.maker != Maker::Vendor {
                pod.assert_gets_out();
            }
        }
    }
}

fn assert_leased(tenant: &Tenant, address: IpAddr) {
    let network = network_of(tenant.maker);
    let lease = format!("/var/lib/cni/networks/{network}/{address}");
    let text = fs::read_to_string(&lease).unwrap_or_default();
    assert_eq!(text, format!("{}\r\neth0", tenant.pod.name()), "{lease}");
}

fn assert_closed(world: &World, port: u16) {
    for address in NODE {
        let answer = world.outside.ask_within(Tcp, address, port, BRIEFLY);
        assert!(answer.is_err(), "a deleted pod's port {port}: {answer:?}");
    }
}

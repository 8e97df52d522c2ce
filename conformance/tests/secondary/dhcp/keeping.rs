//! What becomes of a lease over time. The cases mostly wait, so they run side by side.

use std::time::Duration;
use std::{fs, thread};

use cleat_conformance::lan::MASTER;
use cleat_conformance::{Pod, at_once, eventually};
use serde_json::json;

use super::lan::{Front, Lan, RENEW_SOON, lifetime};
use super::scripted::{DISCOVER, HOST, RELEASE, REQUEST, Scripted};

type Case = fn(&Lan);

const BEHIND_EACH: [Case; 4] = [
    each_renewal_extends_the_address,
    a_refused_address_goes_and_returns_with_its_routes,
    a_dead_pods_lease_is_given_back,
    the_commands_show_and_mend_the_leases,
];
const BEHIND_OURS: [Case; 8] = [
    any_call_replaces_a_killed_keeper,
    a_server_that_was_down_renews_again,
    a_server_with_another_mac_is_found_by_broadcast,
    an_address_expires_with_no_keeper_and_returns_with_one,
    malformed_renewals_let_the_address_expire,
    an_address_that_a_runtime_took_off_is_renewed_and_not_put_back,
    leases_outlast_a_rollback_and_a_full_run,
    a_pod_whose_path_is_gone_is_found_by_its_process,
];

#[test]
fn a_lease_is_kept_while_it_can_be_and_then_ends() {
    let mut cases = vec![];
    for front in Front::ALL {
        cases.extend(BEHIND_EACH.map(|case| (front, case)));
    }
    cases.extend(BEHIND_OURS.map(|case| (Front::Bridge, case)));
    at_once(cases, |(front, case)| case(&Lan::new(front)));
}

/// Waits until the lifetime has fallen and risen again.
fn await_extension(pod: &Pod) {
    let mut lowest = lifetime(pod).unwrap();
    eventually("the lifetime is extended", || {
        thread::sleep(Duration::from_millis(200));
        let now = lifetime(pod).unwrap();
        lowest = lowest.min(now);
        now > lowest
    });
}

fn await_loss(pod: &Pod) {
    eventually("the address has gone", || lifetime(pod).is_none());
}

fn await_return(lan: &Lan, pod: &Pod, routes: &str) {
    eventually("the routes are back", || all_routes(pod) == routes);
    assert!(lifetime(pod).is_some());
    lan.assert_works(pod);
}

fn all_routes(pod: &Pod) -> String {
    pod.run("ip -4 route show table all")
}

fn each_renewal_extends_the_address(lan: &Lan) {
    let _server = lan.dnsmasq(&[RENEW_SOON]);
    let (pod, address) = lan.start("web");
    lan.await_acks(1);
    await_extension(&pod);
    assert_eq!(lan.router.dhcp_leases(), [address]);
    assert_eq!(lan.router.dhcp_count("DHCPNAK"), 0);
    lan.assert_works(&pod);
}

fn any_call_replaces_a_killed_keeper(lan: &Lan) {
    let _server = lan.dnsmasq(&[RENEW_SOON]);
    let (pod, _) = lan.start("web");
    lan.keepers.kill();

    // The runtime leaks a descriptor, and waits until every copy of it is closed.
    let config = json!({"cniVersion": "1.1.0", "name": "lo", "type": "loopback"});
    let call = lan.plugin("loopback").request("STATUS", &config);
    let reply = call
        .wrapped(&["sh", "-c", r#"exec "$0" 7>&1"#])
        .run()
        .success();
    assert!(
        reply.stderr.contains("started the DHCP keeper"),
        "{reply:?}"
    );
    let [keeper] = lan.keepers.started_by_calls()[..] else {
        panic!("there is not one keeper");
    };
    assert_eq!(nix::unistd::getsid(Some(keeper)), Ok(keeper));
    let program = fs::read_link(format!("/proc/{keeper}/exe")).unwrap();
    assert!(program.ends_with("dhcp"), "{program:?}");
    await_extension(&pod);
}

fn a_server_that_was_down_renews_again(lan: &Lan) {
    let options = [RENEW_SOON, "--dhcp-option=option:T2,4"];
    let server = lan.dnsmasq(&options);
    let (pod, address) = lan.start("web");
    drop(server);
    eventually("the lease is all but overdue", || {
        lifetime(&pod).unwrap() < 116
    });
    eventually("the doctor says so", || lan.findings() == ["dhcp-overdue"]);
    lan.assert_works(&pod);
    let _server = lan.dnsmasq(&[]);
    await_extension(&pod);
    assert_eq!(lan.router.dhcp_leases(), [address]);
    eventually("the doctor is content", || lan.findings().is_empty());
}

fn a_server_with_another_mac_is_found_by_broadcast(lan: &Lan) {
    let _server = lan.dnsmasq(&[RENEW_SOON, "--dhcp-option=option:T2,4"]);
    let (pod, _) = lan.start("web");
    lan.router
        .run(&format!("ip link set {MASTER} address 02:00:00:00:00:99"));
    lan.await_acks(2);
    lan.network.del(&pod).unwrap();
    lan.assert_all_released();
}

fn a_refused_address_goes_and_returns_with_its_routes(lan: &Lan) {
    let server = lan.dnsmasq(&[RENEW_SOON]);
    let (pod, address) = lan.start("web");
    // A later plugin moves the routes to a table of its own.
    let (subnet, router) = (lan.address(0), lan.address(1));
    pod.run(&format!(
        "ip route add {subnet}/24 dev eth0 src {address} table 100"
    ));
    pod.run(&format!(
        "ip route add default via {router} table 100 metric 5 mtu 1400"
    ));
    pod.run(&format!("ip rule add to {subnet}/24 table 100"));
    pod.run("ip route flush table main");
    let routes = all_routes(&pod);
    lan.await_acks(2);

    drop(server);
    let server = lan
        .router
        .start_dhcp(&lan.address(200), &lan.address(210), &[]);
    await_loss(&pod);
    assert!(lan.router.dhcp_count("DHCPNAK") > 0);
    assert_eq!(lan.findings(), ["dhcp-expired"]);
    let check = lan.dhcp("CHECK", json!({})).pod(&pod).run().outcome();
    check.unwrap_err().assert_is(102, "has ended");
    assert!(
        lan.cleat(["ls"])
            .run()
            .stdout
            .contains("its DHCP lease has ended")
    );
    assert!(
        lan.cleat(["log"])
            .run()
            .stdout
            .contains("a server refused it")
    );
    // The server offers another address, which is of no use to a running pod.
    eventually("there are offers", || {
        lan.router.dhcp_count("DHCPOFFER") > 2
    });
    assert_eq!(lifetime(&pod), None);

    drop(server);
    let _server = lan.dnsmasq(&[]);
    await_return(lan, &pod, &routes);
    assert_eq!(lan.router.dhcp_leases(), [address]);
}

fn an_address_expires_with_no_keeper_and_returns_with_one(lan: &Lan) {
    let server = Scripted::start(lan);
    let (pod, _) = lan.start("web");
    let routes = all_routes(&pod);
    server.follow(|heard| vec![heard.grant(5)]);
    eventually("the lease is short", || lifetime(&pod) <= Some(5));
    lan.keepers.kill();
    await_loss(&pod);
    assert_eq!(all_routes(&pod), "");

    server.follow(|heard| vec![heard.grant(3600)]);
    lan.cleat(["doctor", "--fix"]).run();
    await_return(lan, &pod, &routes);
}

fn malformed_renewals_let_the_address_expire(lan: &Lan) {
    let server = Scripted::start(lan);
    let (pod, _) = lan.start("web");
    let keepers = lan.keepers.started_by_calls();
    server.follow(|heard| vec![heard.grant(4)]);
    eventually("the lease is short", || lifetime(&pod) <= Some(4));
    server.follow(|heard| {
        let good = heard.grant(3600);
        let mut of_another_address = good.clone();
        of_another_address[19] = HOST + 1;
        vec![good[..200].into(), heard.grant(0), of_another_address]
    });
    await_loss(&pod);
    eventually("the same address is asked for", || {
        let heard = server.heard(DISCOVER);
        heard
            .iter()
            .any(|heard| heard.option(50).is_some_and(|ip| ip[3] == HOST))
    });
    assert_eq!(lifetime(&pod), None);
    assert_eq!(lan.keepers.started_by_calls(), keepers);

    // The address may be another's by now, so it is not given back.
    lan.network.del(&pod).unwrap();
    eventually("the keeper has ended", || {
        lan.keepers.started_by_calls().is_empty()
    });
    assert!(server.heard(RELEASE).is_empty());
    lan.assert_clean();
}

fn an_address_that_a_runtime_took_off_is_renewed_and_not_put_back(lan: &Lan) {
    let server = Scripted::start(lan);
    let (pod, _) = lan.start("vm");
    pod.run("ip address flush dev eth0");
    pod.run("ip link add inner up type bridge");
    pod.run("ip link set eth0 master inner");
    server.follow(|heard| vec![heard.grant(3600)]);
    eventually("three renewals have passed", || {
        let mut transactions: Vec<_> = server
            .heard(REQUEST)
            .iter()
            .map(|it| it.bytes[4..8].to_vec())
            .collect();
        transactions.dedup();
        transactions.len() > 3
    });
    assert_eq!(lifetime(&pod), None);
    let listed = lan.cleat(["ls", "--json"]).run().json();
    assert!(listed["attachments"][0]["dhcp"]["secondsLeft"].as_u64() > Some(3500));
}

fn a_dead_pods_lease_is_given_back(lan: &Lan) {
    let _server = lan.dnsmasq(&[]);
    let (kept, kept_address) = lan.start("kept");
    let (dead, _) = lan.start("dead");
    // This returns only if the keeper does not hold the namespace.
    lan.kill(&dead);
    eventually("one lease is left", || {
        lan.router.dhcp_leases() == [kept_address]
    });
    lan.assert_works(&kept);
    lan.network.del(&kept).unwrap();
    lan.cleat(["gc"]).run().success();
    lan.assert_all_released();
}

fn the_commands_show_and_mend_the_leases(lan: &Lan) {
    let _server = lan.dnsmasq(&[]);
    let (kept, kept_address) = lan.start("kept");
    let (dead, dead_address) = lan.start("dead");
    assert_eq!(lan.findings(), [""; 0]);
    lan.keepers.kill();
    lan.kill(&dead);

    let listed = |name| lan.cleat(["ls", "--json", name]).run().json()["attachments"][0].take();
    let entry = listed("default/kept");
    assert_eq!(entry["addresses"], json!([kept_address]));
    assert_eq!(entry["state"], "alive");
    assert_eq!(entry["dhcp"]["server"], lan.address(1));
    assert_eq!(listed("default/dead")["state"], "dead");
    assert_eq!(lan.findings(), ["dead-lease", "dhcp-keeper"]);

    let said = lan.cleat(["gc"]).run().success().stdout;
    assert!(
        said.contains(&format!("Reclaimed {dead_address}")),
        "{said}"
    );
    eventually("one lease is left", || {
        lan.router.dhcp_leases() == [kept_address]
    });
    assert_eq!(lan.findings(), ["dhcp-keeper"]);
    lan.cleat(["doctor", "--fix"]).run();
    assert_eq!(lan.findings(), [""; 0]);
    lan.assert_works(&kept);
}

fn leases_outlast_a_rollback_and_a_full_run(lan: &Lan) {
    let server = Scripted::start(lan);
    let (pod, _) = lan.start("web");
    lan.cleat(["rollback"]).run().success();
    lan.run("mount -o remount,size=1m /run");
    assert!(fs::write("/run/filler", vec![1; 2 << 20]).is_err());

    server.follow(|heard| vec![heard.grant(7200)]);
    eventually("the longer lease is saved", || {
        let listed = lan.cleat(["ls", "--json"]).run().json();
        listed["attachments"][0]["dhcp"]["secondsLeft"].as_u64() > Some(3600)
    });
    assert!(lifetime(&pod) > Some(3600));

    // The reference's DEL removes the link and tells us nothing.
    pod.run("ip link del eth0");
    eventually("the release has come", || server.heard(RELEASE).len() == 1);
    eventually("the keeper has ended", || {
        lan.keepers.started_by_calls().is_empty()
    });
}

fn a_pod_whose_path_is_gone_is_found_by_its_process(lan: &Lan) {
    let _server = lan.dnsmasq(&[RENEW_SOON]);
    let (pod, address) = lan.start("web");
    let process = pod.command("sleep").arg("300").spawn();
    pod.vanish();
    lan.await_acks(2);
    assert_eq!(lan.router.dhcp_leases(), [address]);
    drop(process);
    eventually("dnsmasq has no lease", || {
        lan.router.dhcp_leases().is_empty()
    });
}

//! The main job: pods talk to each other and to the world.

use cleat_conformance::Protocol::{Tcp, Udp};
use cleat_conformance::{Node, ip, lists};

#[test]
fn pods_talk_and_a_host_port_answers() {
    let node = Node::boot();
    let outside = node.outside();
    let network = node.network(lists::bridged("10.1.0.0/24 fd00:1::/64")).with_tools();
    let web = node.pod("web").publish(Tcp, 8080, 80).publish(Udp, 8080, 80);
    let client = node.pod("client");
    let added = network.add(&web).unwrap();
    network.add(&client).unwrap();
    web.serve(Tcp, 80);
    web.serve(Udp, 80);
    assert!(client.pings(added.v4()) && client.pings(added.v6()));
    assert_eq!(outside.ask(Tcp, Node::V4, 8080).unwrap().peer, ip(Node::OUTSIDE_V4));
    assert_eq!(outside.ask(Udp, Node::V6, 8080).unwrap().server, "web");
    web.vanish();
    cleat_conformance::eventually("the pod's link is gone", || node.link(added.host_link()).is_null());
    network.del(&web).unwrap();
    network.del(&client).unwrap();
    node.assert_clean();
}

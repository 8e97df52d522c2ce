//! A real DNS server, for tests of what a pod's resolver would meet.

use crate::call::Running;
use crate::host::Host;
use crate::waiting::eventually;

impl Host {
    /// Runs dnsmasq on port 53 until the result is dropped. It has two TXT records: `small.test` is
    /// one `x`, and `large.test` is 2,000 of them, which is more than any MTU on the way.
    pub fn start_dns(&self) -> Running {
        let string = format!(",{}", "x".repeat(200));
        let large = format!("--txt-record=large.test{}", string.repeat(10));
        let options = [
            "--no-daemon",
            "--conf-file=/dev/null",
            "--no-resolv",
            "--no-hosts",
            "--edns-packet-max=4096",
            "--txt-record=small.test,x",
            &large,
        ];
        let server = self.command("dnsmasq").args(options).spawn();
        eventually("dnsmasq listens", || self.run("ss -Hlun").contains(":53"));
        server
    }
}

//! flanneld's subnet.env: what is accepted has a network and a subnet.
#![no_main]

use cleat_cni::text;
use cleat_plugins::interface::flannel::subnet_env::SubnetEnv;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Ok(env) = SubnetEnv::parse(&text::decode(bytes)) {
        assert!(!env.networks.is_empty() && !env.subnets.is_empty());
    }
});

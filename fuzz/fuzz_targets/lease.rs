//! A lease file. The names that it gives end up in paths, so they must not leave a directory.
#![no_main]

use cleat_cni::text;
use cleat_ipam::leases::Holder;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let network = "pods".parse().unwrap();
    let Some(owner) =
        Holder::parse(&text::decode(bytes)).and_then(|holder| holder.attachment(&network))
    else {
        return;
    };
    for name in [&*owner.container, &*owner.ifname] {
        assert!(!matches!(name, "" | "." | "..") && !name.contains(['/', '\0']));
    }
    let written = format!("{}\r\n{}", owner.container, owner.ifname);
    assert_eq!(Holder::parse(&written), Some(Holder::of(&owner)));
});

//! The list that passes between the reference and Cleat in the swap and rollback tests.

use std::env;

use cleat_conformance::lists::{self, Patch};
use serde_json::{Value, json};

/// The backend that `CLEAT_REFERENCE_BACKEND` asks for, if it is set.
pub fn backend() -> Option<String> {
    env::var("CLEAT_REFERENCE_BACKEND").ok()
}

/// Every chained plugin behind `main`, on that [`backend`].
pub fn full_list(main: Value) -> Value {
    let limits = json!({
        "ingressRate": 80_000_000, "ingressBurst": 800_000,
        "egressRate": 80_000_000, "egressBurst": 800_000,
    });
    lists::of([
        main.with(json!({"ipMasq": true, "ipMasqBackend": backend()})),
        lists::portmap().with(json!({"backend": backend()})),
        json!({"type": "firewall"}),
        json!({"type": "tuning", "promisc": true}),
        json!({"type": "bandwidth"}).with(limits),
    ])
}

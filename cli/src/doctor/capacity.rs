//! When an address range or a kernel table counts as nearly full.

/// Whether at most a tenth of the capacity is free.
pub fn is_nearly_full(used: u128, capacity: u128) -> bool {
    let tenth = capacity / 10;
    used >= capacity - tenth
}

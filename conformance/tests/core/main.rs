//! The protocol, the main plugins and the delivery of Cleat, seen from outside.

mod traffic;

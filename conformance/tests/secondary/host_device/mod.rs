//! host-device. A veth stands in for the card, except in `guest`, which has PCI cards.

mod crash;
mod guest;
mod input;
mod life;
mod model;
mod site;
mod swap;

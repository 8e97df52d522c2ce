//! The first packet of an SCTP association, sent and seen through raw sockets.

use std::ops::Range;

use cleat_conformance::Host;
use socket2::{Domain, Protocol, Socket, Type};

/// Where the fields lie in a received packet, which begins with a 20-byte IPv4 header.
pub const SOURCE_ADDRESS: Range<usize> = 12..16;
pub const DESTINATION_ADDRESS: Range<usize> = 16..20;
pub const DESTINATION_PORT: Range<usize> = 22..24;

pub fn raw_socket(host: &Host) -> Socket {
    host.enter(|| Socket::new(Domain::IPV4, Type::RAW, Some(Protocol::SCTP)))
        .unwrap()
}

/// SCTP's common header and one INIT chunk (RFC 9260, 3.1 and 3.3.2).
pub fn init_packet(destination_port: u16) -> Vec<u8> {
    const CHECKSUM: Range<usize> = 8..12;

    let mut packet = Vec::new();
    packet.extend(5000_u16.to_be_bytes()); // source port
    packet.extend(destination_port.to_be_bytes());
    packet.extend(0_u32.to_be_bytes()); // verification tag
    packet.extend(0_u32.to_be_bytes()); // checksum, filled in below

    packet.extend([1, 0]); // chunk type INIT, no flags
    packet.extend(20_u16.to_be_bytes()); // chunk length
    packet.extend(1_u32.to_be_bytes()); // initiate tag
    packet.extend(0xffff_u32.to_be_bytes()); // receive window
    packet.extend(1_u16.to_be_bytes()); // outbound streams
    packet.extend(1_u16.to_be_bytes()); // inbound streams
    packet.extend(1_u32.to_be_bytes()); // first sequence number

    let checksum = crc32c(&packet);
    packet[CHECKSUM].copy_from_slice(&checksum.to_le_bytes());
    packet
}

fn crc32c(bytes: &[u8]) -> u32 {
    const REVERSED_POLYNOMIAL: u32 = 0x82f6_3b78;

    let mut crc = u32::MAX;
    for &byte in bytes {
        crc ^= u32::from(byte);
        for _ in 0..u8::BITS {
            let low_bit = crc & 1;
            crc >>= 1;
            if low_bit == 1 {
                crc ^= REVERSED_POLYNOMIAL;
            }
        }
    }
    !crc
}

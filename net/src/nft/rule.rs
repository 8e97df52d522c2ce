//! Rules, built left to right as `nft` would show them. Attribute numbers are those of linux/netfilter/nf_tables.h.

use ipnetwork::IpNetwork;

use crate::attr::Writer;
use crate::{Family, octets};

/// The first 32-bit register. A concatenation fills the following ones.
const REGISTER: u32 = 8;
const NFT_CMP_EQ: u32 = 0;
const NFT_CMP_NEQ: u32 = 1;
const NFT_LOOKUP_F_INV: u32 = 1;
const META_MARK: u32 = 3;

/// A part of a packet, or a fact about it.
#[derive(Clone, Copy, Debug)]
pub enum Field {
    Source(Family),
    Destination(Family),
    Protocol,
    DestinationPort,
    SourceMac,
    InputIndex,
    InputName,
    InputKind,
    OutputName,
    Mark,
}

#[derive(Clone, Debug, Default)]
pub struct Rule {
    pub(super) expressions: Writer,
}

impl Rule {
    fn then(self, name: &str, fill: impl FnOnce(Writer) -> Writer) -> Rule {
        Rule {
            expressions: self
                .expressions
                .nest(1, |expression| expression.text(1, name).nest(2, fill)),
        }
    }

    /// Loads the fields into consecutive registers.
    fn load(mut self, fields: &[Field]) -> Rule {
        let mut register = REGISTER;
        for field in fields {
            let (link_layer, network, transport) = (0, 1, 2);
            let meta = |rule: Rule, key, size: u32| {
                (
                    rule.then("meta", |it| it.be32(1, register).be32(2, key)),
                    size,
                )
            };
            let payload = |rule: Rule, base, (offset, size)| {
                (
                    rule.then("payload", |it| {
                        it.be32(1, register)
                            .be32(2, base)
                            .be32(3, offset)
                            .be32(4, size)
                    }),
                    size,
                )
            };
            let size;
            (self, size) = match field {
                Field::Source(family) => payload(self, network, family.pick((12, 4), (8, 16))),
                Field::Destination(family) => {
                    payload(self, network, family.pick((16, 4), (24, 16)))
                }
                Field::DestinationPort => payload(self, transport, (2, 2)),
                Field::SourceMac => payload(self, link_layer, (6, 6)),
                Field::Mark => meta(self, META_MARK, 4),
                Field::InputIndex => meta(self, 4, 4),
                Field::InputName => meta(self, 6, 16),
                Field::OutputName => meta(self, 7, 16),
                Field::Protocol => meta(self, 16, 1),
                Field::InputKind => meta(self, 26, 16),
            };
            register += size.div_ceil(4);
        }
        self
    }

    fn compare(self, operator: u32, value: &[u8]) -> Rule {
        self.then("cmp", |it| {
            it.be32(1, REGISTER)
                .be32(2, operator)
                .nest(3, |data| data.bytes(1, value))
        })
    }

    fn mask(self, and: &[u8], xor: &[u8]) -> Rule {
        self.then("bitwise", |it| {
            let sized = it
                .be32(1, REGISTER)
                .be32(2, REGISTER)
                .be32(3, and.len() as u32);
            sized
                .nest(4, |data| data.bytes(1, and))
                .nest(5, |data| data.bytes(1, xor))
        })
    }

    fn verdict(self, code: i32, chain: Option<&str>) -> Rule {
        let verdict = |it: Writer| {
            chain
                .into_iter()
                .fold(it.be32(1, code.cast_unsigned()), |it, chain| {
                    it.text(2, chain)
                })
        };
        self.then("immediate", |it| {
            it.be32(1, 0).nest(2, |data| data.nest(2, verdict))
        })
    }

    /// Matches if `field` equals `value`.
    #[must_use]
    pub fn equals(self, field: Field, value: &[u8]) -> Rule {
        self.load(&[field]).compare(NFT_CMP_EQ, value)
    }

    /// Matches if `field` differs from `value`.
    #[must_use]
    pub fn differs(self, field: Field, value: &[u8]) -> Rule {
        self.load(&[field]).compare(NFT_CMP_NEQ, value)
    }

    /// Matches if the address in `field` is inside `network`.
    #[must_use]
    pub fn inside(self, field: Field, network: IpNetwork) -> Rule {
        self.load(&[field]).compare_prefix(NFT_CMP_EQ, network)
    }

    /// Matches if the address in `field` is outside `network`.
    #[must_use]
    pub fn outside(self, field: Field, network: IpNetwork) -> Rule {
        self.load(&[field]).compare_prefix(NFT_CMP_NEQ, network)
    }

    /// Matches if the concatenated fields are in `set`.
    #[must_use]
    pub fn member_of(self, fields: &[Field], set: &str) -> Rule {
        self.load(fields).look_up(set, 0)
    }

    /// Matches if the concatenated fields are not in `set`.
    #[must_use]
    pub fn not_member_of(self, fields: &[Field], set: &str) -> Rule {
        self.load(fields).look_up(set, NFT_LOOKUP_F_INV)
    }

    fn compare_prefix(self, operator: u32, network: IpNetwork) -> Rule {
        let mask = octets(network.mask());
        self.mask(&mask, &vec![0; mask.len()])
            .compare(operator, &octets(network.network()))
    }

    fn look_up(self, set: &str, flags: u32) -> Rule {
        self.then("lookup", |it| {
            it.text(1, set).be32(2, REGISTER).be32(5, flags)
        })
    }

    /// Goes on if the destination is one of the node's addresses.
    #[must_use]
    pub fn for_this_node(self) -> Rule {
        let (address_type, of_destination, local) = (3, 2, 2u32);
        self.then("fib", |it| {
            it.be32(1, REGISTER)
                .be32(2, address_type)
                .be32(3, of_destination)
        })
        .compare(NFT_CMP_EQ, &local.to_ne_bytes())
    }

    #[must_use]
    pub fn has_mark(self, bits: u32) -> Rule {
        self.load(&[Field::Mark])
            .mask(&bits.to_ne_bytes(), &[0; 4])
            .compare(NFT_CMP_EQ, &bits.to_ne_bytes())
    }

    #[must_use]
    pub fn set_mark(self, bits: u32) -> Rule {
        let marked = self
            .load(&[Field::Mark])
            .mask(&(!bits).to_ne_bytes(), &bits.to_ne_bytes());
        marked.then("meta", |it| it.be32(2, META_MARK).be32(3, REGISTER))
    }

    /// Rewrites the destination to the address and port that `map` holds for the fields.
    #[must_use]
    pub fn dnat_by(self, family: Family, fields: &[Field], map: &str) -> Rule {
        let (dnat, port_register) = (1, REGISTER + family.pick(1, 4));
        self.load(fields)
            .then("lookup", |it| {
                it.text(1, map).be32(2, REGISTER).be32(3, REGISTER)
            })
            .then("nat", |it| {
                it.be32(1, dnat)
                    .be32(2, family.number().into())
                    .be32(3, REGISTER)
                    .be32(5, port_register)
            })
    }

    #[must_use]
    pub fn masquerade(self) -> Rule {
        self.then("masq", |it| it)
    }

    #[must_use]
    pub fn discard(self) -> Rule {
        self.verdict(0, None)
    }

    #[must_use]
    pub fn jump(self, chain: &str) -> Rule {
        self.verdict(-3, Some(chain))
    }
}

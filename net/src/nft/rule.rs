//! Rules, built left to right as `nft` would show them.

use ipnetwork::IpNetwork;
use nix::libc::RTN_LOCAL;

use super::datum::Datum;
use super::field::{Field, Location};
use super::uapi::*;
use crate::attr::Writer;
use crate::family::{Family, octets};

/// The register that every expression works on. A longer value fills the following ones too.
const REGISTER: u32 = NFT_REG32_00;

/// A list of expressions. A packet goes on to the next one only if it matches those before it.
#[derive(Clone, Debug, Default)]
pub struct Rule {
    pub(super) expressions: Writer,
}

impl Rule {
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

    /// Matches if the destination is one of the node's addresses.
    #[must_use]
    pub fn for_this_node(self) -> Rule {
        let address_type = Writer::default()
            .be32(NFTA_FIB_DREG, REGISTER)
            .be32(NFTA_FIB_RESULT, NFT_FIB_RESULT_ADDRTYPE)
            .be32(NFTA_FIB_FLAGS, NFTA_FIB_F_DADDR);
        let local = u32::from(RTN_LOCAL).to_ne_bytes();
        self.append("fib", &address_type)
            .compare(NFT_CMP_EQ, &local)
    }

    /// Matches if all of `bits` are set in the packet's mark.
    #[must_use]
    pub fn has_mark(self, bits: u32) -> Rule {
        let bits = bits.to_ne_bytes();
        self.load(&[Field::Mark])
            .mask(&bits)
            .compare(NFT_CMP_EQ, &bits)
    }

    /// Matches if connection tracking knows no flow for the packet, and starts none.
    #[must_use]
    pub fn is_invalid(self) -> Rule {
        self.load_from_flow(NFT_CT_STATE)
            .has_any(NF_CT_STATE_INVALID_BIT)
    }

    /// Matches if DNAT has redirected the packet's flow.
    #[must_use]
    pub fn is_redirected(self) -> Rule {
        self.load_from_flow(NFT_CT_STATUS).has_any(IPS_DST_NAT)
    }

    /// Matches if the packet comes from the side that began its flow.
    #[must_use]
    pub fn is_request(self) -> Rule {
        self.load_from_flow(NFT_CT_DIRECTION)
            .compare(NFT_CMP_EQ, &[IP_CT_DIR_ORIGINAL])
    }

    /// Matches if the packet goes to the side that began its flow.
    #[must_use]
    pub fn is_reply(self) -> Rule {
        self.load_from_flow(NFT_CT_DIRECTION)
            .compare(NFT_CMP_EQ, &[IP_CT_DIR_REPLY])
    }

    /// Sets `bits` in the packet's mark, and keeps its other bits.
    #[must_use]
    pub fn set_mark(self, bits: u32) -> Rule {
        let other_bits = !bits;
        let store = Writer::default()
            .be32(NFTA_META_KEY, NFT_META_MARK)
            .be32(NFTA_META_SREG, REGISTER);
        self.load(&[Field::Mark])
            .bitwise(&other_bits.to_ne_bytes(), &bits.to_ne_bytes())
            .append("meta", &store)
    }

    /// Rewrites the destination to the address and port that `map` holds for the fields.
    #[must_use]
    pub fn dnat_by(self, family: Family, fields: &[Field], map: &str) -> Rule {
        let lookup = Writer::default()
            .text(NFTA_LOOKUP_SET, map)
            .be32(NFTA_LOOKUP_SREG, REGISTER)
            .be32(NFTA_LOOKUP_DREG, REGISTER);
        // The lookup leaves the address in the first registers, and the port in the next one.
        let port_register = REGISTER + registers_for(Datum::Address(family).size());
        let nat = Writer::default()
            .be32(NFTA_NAT_TYPE, NFT_NAT_DNAT)
            .be32(NFTA_NAT_FAMILY, family.number().into())
            .be32(NFTA_NAT_REG_ADDR_MIN, REGISTER)
            .be32(NFTA_NAT_REG_PROTO_MIN, port_register);
        self.load(fields)
            .append("lookup", &lookup)
            .append("nat", &nat)
    }

    #[must_use]
    pub fn masquerade(self) -> Rule {
        self.append("masq", &Writer::default())
    }

    /// Drops the packet.
    #[must_use]
    pub fn discard(self) -> Rule {
        let verdict = Writer::default().be32(NFTA_VERDICT_CODE, NF_DROP.cast_unsigned());
        self.verdict(&verdict)
    }

    /// Skips the rest of the chain.
    #[must_use]
    pub fn leave_chain(self) -> Rule {
        let verdict = Writer::default().be32(NFTA_VERDICT_CODE, NFT_RETURN.cast_unsigned());
        self.verdict(&verdict)
    }

    #[must_use]
    pub fn jump(self, chain: &str) -> Rule {
        let verdict = Writer::default()
            .be32(NFTA_VERDICT_CODE, NFT_JUMP.cast_unsigned())
            .text(NFTA_VERDICT_CHAIN, chain);
        self.verdict(&verdict)
    }

    /// Appends the expression that the kernel knows as `name`.
    fn append(self, name: &str, attributes: &Writer) -> Rule {
        let expressions = self.expressions.nest(NFTA_LIST_ELEM, |expression| {
            expression
                .text(NFTA_EXPR_NAME, name)
                .nested(NFTA_EXPR_DATA, attributes)
        });
        Rule { expressions }
    }

    /// Loads the fields into consecutive registers.
    fn load(mut self, fields: &[Field]) -> Rule {
        let mut register = REGISTER;
        for field in fields {
            self = self.load_into(register, *field);
            register += registers_for(field.size());
        }
        self
    }

    fn load_into(self, register: u32, field: Field) -> Rule {
        match field.location() {
            Location::Meta(key) => {
                let meta = Writer::default()
                    .be32(NFTA_META_DREG, register)
                    .be32(NFTA_META_KEY, key);
                self.append("meta", &meta)
            }
            Location::Payload { header, offset } => {
                let payload = Writer::default()
                    .be32(NFTA_PAYLOAD_DREG, register)
                    .be32(NFTA_PAYLOAD_BASE, header)
                    .be32(NFTA_PAYLOAD_OFFSET, offset)
                    .be32(NFTA_PAYLOAD_LEN, field.size());
                self.append("payload", &payload)
            }
        }
    }

    /// Loads what connection tracking knows under `key`.
    fn load_from_flow(self, key: u32) -> Rule {
        let ct = Writer::default()
            .be32(NFTA_CT_DREG, REGISTER)
            .be32(NFTA_CT_KEY, key);
        self.append("ct", &ct)
    }

    /// Matches if one of `bits` is set in the loaded value.
    fn has_any(self, bits: u32) -> Rule {
        self.mask(&bits.to_ne_bytes())
            .compare(NFT_CMP_NEQ, &0u32.to_ne_bytes())
    }

    /// Compares the loaded value with `value`.
    fn compare(self, operator: u32, value: &[u8]) -> Rule {
        let comparison = Writer::default()
            .be32(NFTA_CMP_SREG, REGISTER)
            .be32(NFTA_CMP_OP, operator)
            .nest(NFTA_CMP_DATA, |data| data.bytes(NFTA_DATA_VALUE, value));
        self.append("cmp", &comparison)
    }

    /// Compares the prefix of the loaded address with `network`.
    fn compare_prefix(self, operator: u32, network: IpNetwork) -> Rule {
        self.mask(&octets(network.mask()))
            .compare(operator, &octets(network.network()))
    }

    /// Looks for the loaded value in `set`.
    fn look_up(self, set: &str, flags: u32) -> Rule {
        let lookup = Writer::default()
            .text(NFTA_LOOKUP_SET, set)
            .be32(NFTA_LOOKUP_SREG, REGISTER)
            .be32(NFTA_LOOKUP_FLAGS, flags);
        self.append("lookup", &lookup)
    }

    /// Clears the bits of the loaded value that are not in `mask`.
    fn mask(self, mask: &[u8]) -> Rule {
        self.bitwise(mask, &vec![0; mask.len()])
    }

    /// Replaces the loaded value with `(value & mask) ^ xor`.
    fn bitwise(self, mask: &[u8], xor: &[u8]) -> Rule {
        let bitwise = Writer::default()
            .be32(NFTA_BITWISE_SREG, REGISTER)
            .be32(NFTA_BITWISE_DREG, REGISTER)
            .be32(NFTA_BITWISE_LEN, mask.len() as u32)
            .nest(NFTA_BITWISE_MASK, |data| data.bytes(NFTA_DATA_VALUE, mask))
            .nest(NFTA_BITWISE_XOR, |data| data.bytes(NFTA_DATA_VALUE, xor));
        self.append("bitwise", &bitwise)
    }

    fn verdict(self, verdict: &Writer) -> Rule {
        let immediate = Writer::default()
            .be32(NFTA_IMMEDIATE_DREG, NFT_REG_VERDICT)
            .nest(NFTA_IMMEDIATE_DATA, |data| {
                data.nested(NFTA_DATA_VERDICT, verdict)
            });
        self.append("immediate", &immediate)
    }
}

/// How many registers a value of `size` bytes fills.
fn registers_for(size: u32) -> u32 {
    size.div_ceil(NFT_REG32_SIZE)
}

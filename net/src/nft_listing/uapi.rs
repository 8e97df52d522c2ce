//! The numbers of linux/netfilter/nf_tables.h that only reading needs, under the kernel's names.

pub use crate::nft::uapi::*;

pub const NFPROTO_NETDEV: u8 = 5;
pub const NFTA_TABLE_FLAGS: u16 = 2;
pub const NFT_TABLE_F_DORMANT: u32 = 1;
pub const NFTA_HOOK_DEVS: u16 = 4;
pub const NFTA_HOOK_DEV: u16 = 3;
pub const NFTA_SET_ELEM_FLAGS: u16 = 3;
pub const NFT_SET_ELEM_CATCHALL: u32 = 2;

pub const NFT_REG_1: u32 = 1;
pub const NFT_REG_SIZE: u32 = 16;

pub const NFT_META_PROTOCOL: u32 = 1;
pub const NFT_META_OIF: u32 = 5;
pub const NFT_META_NFPROTO: u32 = 15;
pub const NFT_META_BRI_IIFNAME: u32 = 17;
pub const NFT_META_BRI_OIFNAME: u32 = 18;
pub const NFT_META_PKTTYPE: u32 = 19;
pub const NFT_META_OIFKIND: u32 = 27;

pub const NFTA_CT_DIRECTION: u16 = 3;
pub const NFTA_CT_SREG: u16 = 4;
pub const NFT_CT_MARK: u32 = 3;
pub const NFT_CT_L3PROTOCOL: u32 = 7;
pub const NFT_CT_PROTOCOL: u32 = 10;
pub const NFT_CT_PROTO_SRC: u32 = 11;
pub const NFT_CT_PROTO_DST: u32 = 12;
pub const NFT_CT_SRC_IP: u32 = 19;
pub const NFT_CT_DST_IP: u32 = 20;
pub const NFT_CT_SRC_IP6: u32 = 21;
pub const NFT_CT_DST_IP6: u32 = 22;

pub const NFTA_PAYLOAD_SREG: u16 = 5;

pub const NFT_CMP_LT: u32 = 2;
pub const NFT_CMP_LTE: u32 = 3;
pub const NFT_CMP_GT: u32 = 4;
pub const NFT_CMP_GTE: u32 = 5;

pub const NFTA_RANGE_SREG: u16 = 1;
pub const NFTA_RANGE_OP: u16 = 2;
pub const NFTA_RANGE_FROM_DATA: u16 = 3;
pub const NFTA_RANGE_TO_DATA: u16 = 4;
pub const NFT_RANGE_EQ: u32 = 0;

pub const NFTA_BYTEORDER_SREG: u16 = 1;
pub const NFTA_BYTEORDER_DREG: u16 = 2;
pub const NFTA_BYTEORDER_LEN: u16 = 4;
pub const NFTA_BYTEORDER_SIZE: u16 = 5;

pub const NFTA_FIB_F_SADDR: u32 = 1;
pub const NFTA_FIB_F_IIF: u32 = 8;
pub const NFTA_FIB_F_PRESENT: u32 = 32;
pub const NFT_FIB_RESULT_OIF: u32 = 1;

pub const NFTA_NAT_REG_ADDR_MAX: u16 = 4;
pub const NFTA_NAT_FLAGS: u16 = 7;
/// This one is from linux/netfilter/nf_nat.h.
pub const NF_NAT_RANGE_NETMAP: u32 = 1 << 6;
pub const NFTA_REDIR_REG_PROTO_MIN: u16 = 1;

pub const NFTA_NG_DREG: u16 = 1;
pub const NFTA_NG_MODULUS: u16 = 2;
pub const NFTA_NG_OFFSET: u16 = 4;
pub const NFTA_HASH_DREG: u16 = 2;
pub const NFTA_HASH_MODULUS: u16 = 4;
pub const NFTA_HASH_OFFSET: u16 = 6;

pub const NFTA_DYNSET_EXPR: u16 = 7;
pub const NFTA_DYNSET_EXPRESSIONS: u16 = 10;
pub const NFTA_OBJREF_IMM_TYPE: u16 = 1;
pub const NFT_OBJECT_COUNTER: u32 = 1;
pub const NFT_OBJECT_CT_HELPER: u32 = 3;
pub const NFTA_EXTHDR_DREG: u16 = 1;
pub const NFTA_RT_DREG: u16 = 1;

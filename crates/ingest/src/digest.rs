//! Short names for long ones. They are part of stored paths.

use sha2::{Digest, Sha256};

pub(crate) fn digest(name: &str) -> String {
    hex::encode(&Sha256::digest(name)[..12])
}

/// Spreads topics over shards.
pub(crate) fn number(topic: &str) -> u32 {
    Sha256::digest(topic)[..4].iter().fold(0, |number, byte| number << 8 | u32::from(*byte))
}

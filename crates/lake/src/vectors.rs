//! Format 3's deletion vectors: a bitmap of a data file's deleted rows, as a blob in a Puffin file.

use frazil_base::{Context, Error, Result};
use roaring::RoaringTreemap;
use serde_json::json;

const PUFFIN_MAGIC: &[u8] = b"PFA1";
const VECTOR_MAGIC: [u8; 4] = [0xD1, 0xD3, 0x39, 0x64];
const ROW_POSITION_FIELD_ID: i32 = 2_147_483_645;

/// A file with one vector.
pub(crate) struct Puffin {
    pub content: Vec<u8>,
    pub blob_offset: usize,
    pub blob_bytes: usize,
    pub rows: u64,
}

pub(crate) fn encode(data_file: &str, positions: &[u64]) -> Result<Puffin> {
    let mut bitmap = RoaringTreemap::from_iter(positions);
    bitmap.optimize();
    let mut vector = VECTOR_MAGIC.to_vec();
    bitmap.serialize_into(&mut vector).or_internal("cannot encode a deletion vector")?;
    let (length, checksum) = (vector.len() as u32, crc32fast::hash(&vector));
    let blob = [&length.to_be_bytes()[..], &vector, &checksum.to_be_bytes()].concat();
    let (blob_offset, blob_bytes, rows) = (PUFFIN_MAGIC.len(), blob.len(), bitmap.len());
    let footer = json!({ "blobs": [{
        "type": "deletion-vector-v1",
        "fields": [ROW_POSITION_FIELD_ID],
        "snapshot-id": -1,
        "sequence-number": -1,
        "offset": blob_offset,
        "length": blob_bytes,
        "properties": { "referenced-data-file": data_file, "cardinality": rows.to_string() },
    }] });
    let (footer, no_flags) = (footer.to_string().into_bytes(), [0; 4]);
    let length = (footer.len() as u32).to_le_bytes();
    let content =
        [PUFFIN_MAGIC, &blob, PUFFIN_MAGIC, &footer, &length, &no_flags, PUFFIN_MAGIC].concat();
    Ok(Puffin { content, blob_offset, blob_bytes, rows })
}

/// The positions in a blob, rising.
pub(crate) fn decode(blob: &[u8]) -> Result<Vec<u64>> {
    const UNREADABLE: &str = "it holds no whole deletion vector";
    let bitmap = || {
        let (vector, checksum) = blob.get(4..)?.split_last_chunk()?;
        let is_whole = crc32fast::hash(vector) == u32::from_be_bytes(*checksum);
        vector.strip_prefix(&VECTOR_MAGIC).filter(|_| is_whole)
    };
    let bitmap = bitmap().ok_or_else(|| Error::internal(UNREADABLE))?;
    Ok(RoaringTreemap::deserialize_from(bitmap).or_internal(UNREADABLE)?.iter().collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_vector_reads_back_and_a_damaged_one_is_refused() {
        let positions = Vec::from_iter((0..70_000).chain([90_001, 1 << 33]));
        let Puffin { content, blob_offset, blob_bytes, rows } = encode("a", &positions).unwrap();
        let mut blob = content[blob_offset..][..blob_bytes].to_vec();
        assert_eq!((decode(&blob).unwrap(), rows), (positions, 70_002));
        assert!(decode(&blob[..blob_bytes - 1]).is_err() && decode(&[]).is_err());
        blob[20] ^= 1;
        assert!(decode(&blob).is_err());
    }
}

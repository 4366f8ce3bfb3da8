//! A checksum of the whole file, so that no damaged byte reaches a parser.
//!
//! Parquet's own CRCs leave out the page headers and the footer. Ours lies right after the opening
//! magic, where other readers never look: they find pages by the footer's offsets.

use xxhash_rust::xxh3::xxh3_64;

use crate::Error;

const MAGIC: &[u8] = b"PAR1";
/// What a writer puts after the magic, for [`seal`] to replace.
pub(crate) const PLACEHOLDER: [u8; 8] = [0; 8];

pub(crate) fn seal(file: &mut [u8]) {
    let (checksum, rest) = file[MAGIC.len()..].split_at_mut(PLACEHOLDER.len());
    checksum.copy_from_slice(&xxh3_64(rest).to_le_bytes());
}

pub(crate) fn verify(file: &[u8]) -> Result<(), Error> {
    match file.strip_prefix(MAGIC).and_then(<[u8]>::split_first_chunk) {
        Some((checksum, rest)) if u64::from_le_bytes(*checksum) == xxh3_64(rest) => Ok(()),
        _ => Err(Error::Damaged("its checksum is wrong")),
    }
}

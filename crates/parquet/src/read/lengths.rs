//! The `DELTA_BINARY_PACKED` lengths that start a page of strings. The library keeps its own
//! decoder private.

/// Takes `count` lengths from the front of `input`.
pub(super) fn take(input: &mut &[u8], count: usize) -> Option<Vec<u32>> {
    let block_values = varint(input)? as usize;
    let miniblocks = varint(input)? as usize;
    let miniblock_values = block_values.checked_div(miniblocks)?;
    if varint(input)? != count as u64 || miniblock_values == 0 {
        return None;
    }
    let mut last = zigzag(input)?;
    let mut lengths = vec![last; count];
    let mut rest = lengths.get_mut(1..).unwrap_or_default();
    while !rest.is_empty() {
        let least_delta = zigzag(input)?;
        for &width in input.split_off(..miniblocks)? {
            let (width, wanted) = (usize::from(width), miniblock_values.min(rest.len()));
            if wanted == 0 {
                break;
            }
            // Whole words are read, so they may reach past the miniblock.
            let packed = *input;
            input.split_off(..miniblock_values.checked_mul(width)? / 8)?;
            let mask = u32::MAX.unbounded_shr(32usize.checked_sub(width)? as u32);
            for (index, length) in rest.split_off_mut(..wanted)?.iter_mut().enumerate() {
                let delta = bits_at(packed, index * width) & mask;
                last = last.wrapping_add(least_delta.wrapping_add(delta));
                *length = last;
            }
        }
    }
    Some(lengths)
}

/// The 32 bits from `bit` on, with zeros past the end.
#[inline]
fn bits_at(bytes: &[u8], bit: usize) -> u32 {
    #[cold]
    fn last_word(rest: &[u8]) -> u64 {
        rest.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte))
    }
    let word = match bytes.get(bit / 8..bit / 8 + 8).and_then(<[u8]>::first_chunk) {
        Some(word) => u64::from_le_bytes(*word),
        None => last_word(bytes.get(bit / 8..).unwrap_or_default()),
    };
    (word >> (bit % 8)) as u32
}

fn varint(input: &mut &[u8]) -> Option<u64> {
    let mut value = 0;
    for shift in (0..u64::BITS).step_by(7) {
        let byte = *input.split_off_first()?;
        value |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(value);
        }
    }
    None
}

fn zigzag(input: &mut &[u8]) -> Option<u32> {
    varint(input).map(|value| (value >> 1 ^ (value & 1).wrapping_neg()) as u32)
}

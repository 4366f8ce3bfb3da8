//! Memory for a large object.

use std::io;
use std::ops::RangeInclusive;

use bytes::Bytes;
use memmap2::MmapMut;

const HUGE_PAGE: usize = 2 << 20;
/// A store's word for an object's length reserves no more memory than the end of this.
pub(crate) const LARGE: RangeInclusive<u64> = 1 << 20..=256 << 20;

/// A mapping of its own. In the heap, objects of many sizes would leave holes that count as the
/// process's memory, and each small page would cost a fault.
pub(crate) struct Body {
    mapping: MmapMut,
    length: usize,
}

impl Body {
    pub fn new(length: u64) -> io::Result<Self> {
        let length = length as usize;
        let mapping = MmapMut::map_anon(length.next_multiple_of(HUGE_PAGE))?;
        #[cfg(target_os = "linux")]
        let _ = mapping.advise(memmap2::Advice::HugePage);
        Ok(Self { mapping, length })
    }

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        &mut self.mapping[..self.length]
    }

    pub fn freeze(self) -> Bytes {
        Bytes::from_owner(self.mapping).slice(..self.length)
    }
}

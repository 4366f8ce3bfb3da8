//! Checking a copy against its own digests.

use crate::format::Damaged;
use crate::format::layout::Totals;
use crate::model::{Cell, Digest, row};
use crate::{Result, View};

impl View {
    /// Reads every file, and fails with [`ErrorKind::Damaged`](crate::ErrorKind::Damaged) unless each
    /// table's rows add up to its digest, can be found by key, and agree with its indexes.
    pub fn verify(&self) -> Result<()> {
        let layout = self.layout();
        for map in &layout.maps {
            let sound = map.shards.iter().try_for_each(|shard| shard.base.verify());
            sound.map_err(|Damaged| map.info.damaged())?;
        }
        self.totals()?
            .into_iter()
            .enumerate()
            .try_for_each(|(table, stored)| self.verify_table(table, stored))
    }

    fn verify_table(&self, table: usize, stored: Totals) -> Result<()> {
        let numbers = self.layout().catalog.maps_of(table);
        let maps = &self.layout().maps[numbers.clone()];
        let (mut cells, mut key, mut encoded) = (Vec::new(), Vec::new(), Vec::new());
        let mut digest_of = |cells: &mut dyn Iterator<Item = Cell<'_>>| {
            encoded.clear();
            cells.for_each(|cell| row::push(&mut encoded, cell));
            Digest::of_encoded(&encoded)
        };
        // The table's rows say what each map should add up to; each index then takes its own away.
        let mut digests = vec![Digest::default(); maps.len()];
        for (position, (map, number)) in maps.iter().zip(numbers).enumerate() {
            let mut rows = 0;
            for row in self.map_rows(number) {
                let row = row?;
                row.read_into(&mut cells)?;
                rows += 1;
                let in_order =
                    rows == 1 || map.info.compare(row, &key).is_ok_and(|order| order.is_gt());
                key.clear();
                key.extend(map.info.key.iter().map(|key| cells[key.column]));
                // A base's checksum covers its hash index, so only an overlay's rows need looking up.
                let found = position > 0
                    || !std::ptr::eq(row.format, &*map.info.wide)
                    || map.get(&key[..], self.stamp).is_ok_and(|found| {
                        found.is_some_and(|found| std::ptr::eq(found.bytes, row.bytes))
                    });
                if !in_order || !found {
                    return Err(map.info.damaged());
                }
                if position == 0 {
                    for (digest, map) in digests.iter_mut().zip(maps) {
                        *digest += digest_of(&mut map.info.schema.project(&cells));
                    }
                } else {
                    digests[position] -= digest_of(&mut cells.iter().copied());
                }
            }
            let expected = if position == 0 { stored.digest() } else { Digest::default() };
            if rows != stored.rows || digests[position] != expected {
                return Err(map.info.damaged());
            }
        }
        Ok(())
    }
}

//! Tells a leak from the ups and downs of a cycle.

use crate::measure::quantile;

/// One quantity's peak in each cycle.
pub struct Series {
    pub name: String,
    pub unit: Unit,
    pub peaks: Vec<f64>,
}

#[derive(Clone, Copy)]
pub enum Unit {
    Mebibytes,
    Count,
}

impl Series {
    /// The median peak of the second and of the last third of the cycles. The first third warms up.
    pub fn thirds(&self) -> [f64; 2] {
        let (all, third) = (self.peaks.len(), self.peaks.len() / 3);
        // Now and then a sample falls in a rebuild, when a pod has two copies.
        let median = |peaks: &[f64]| quantile(&mut peaks.to_vec(), 0.5);
        [median(&self.peaks[all - 2 * third..all - third]), median(&self.peaks[all - third..])]
    }

    /// What grows steadily from nothing is two thirds larger by then.
    pub fn has_grown(&self) -> bool {
        let noise = match self.unit {
            Unit::Mebibytes => 1.0,
            Unit::Count => 2.0,
        };
        let [before, after] = self.thirds();
        after > before + (before / 10.0).max(noise)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_more_descriptor_in_each_cycle_is_growth_and_warming_up_is_not() {
        let has_grown = |peak: fn(u32) -> u32| {
            let peaks = (0..18).map(|cycle| peak(cycle).into()).collect();
            Series { name: String::new(), unit: Unit::Count, peaks }.has_grown()
        };
        assert!(has_grown(|cycle| 20 + cycle));
        assert!(!has_grown(|cycle| 20 + cycle.min(5) * 10 + cycle % 4));
    }
}

//! The external sort, against a `BTreeMap`.

use std::collections::BTreeMap;

use fastrand::Rng;
use tablecast_parquet::{Error, Sorter};

type Pair = (Vec<u8>, Vec<u8>);

/// No spill; one merge; merges in several passes.
const BUDGETS: [usize; 3] = [usize::MAX, 200_000, 3000];

fn sort(pairs: &[Pair], budget: usize) -> Result<Vec<Pair>, Error> {
    let (mut sorter, mut sorted) = (Sorter::new(budget), Vec::new());
    for (key, row) in pairs {
        sorter.push(key, row)?;
    }
    sorter.finish(|key, row| {
        sorted.push((key.to_vec(), row.to_vec()));
        Ok::<_, Error>(())
    })?;
    Ok(sorted)
}

/// Keys with long common starts and trailing zeros, which a sort on padded prefixes could confuse.
fn sorted_pairs(rng: &mut Rng) -> Vec<Pair> {
    let mut pairs = BTreeMap::from([(Vec::new(), vec![7; 300_000])]);
    for number in 0..6000u32 {
        let mut key = vec![0; rng.choice([1, 11, 12, 30, 400]).unwrap()];
        key.extend((0..rng.usize(..12)).map(|_| rng.choice([0, 1, 255]).unwrap()));
        pairs.insert(key, number.to_le_bytes().repeat(rng.usize(..4)));
    }
    pairs.into_iter().collect()
}

#[test]
fn rows_in_any_order_come_out_in_key_order_at_any_budget() {
    let mut rng = Rng::with_seed(1);
    let sorted = sorted_pairs(&mut rng);
    let reversed = sorted.iter().rev().cloned().collect();
    let mut shuffled = sorted.clone();
    rng.shuffle(&mut shuffled);
    for budget in BUDGETS {
        for input in [&sorted, &reversed, &shuffled] {
            assert!(sort(input, budget).unwrap() == sorted, "budget {budget}");
        }
        assert_eq!(sort(&[], budget).unwrap(), []);
    }
}

#[test]
fn a_key_that_comes_twice_is_an_error_at_any_distance() {
    let sorted = sorted_pairs(&mut Rng::with_seed(2));
    for budget in BUDGETS {
        for repeated in [0, sorted.len() / 2, sorted.len() - 1] {
            let input = [&sorted, &sorted[repeated..=repeated]].concat();
            assert!(matches!(sort(&input, budget), Err(Error::DuplicateKey)));
        }
    }
}

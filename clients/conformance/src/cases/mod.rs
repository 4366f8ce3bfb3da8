//! The cases. Each group starts with a view of the first state in slot 0, and leaves it there.

mod errors;
mod keys;
mod values;
mod views;
mod waits;

use crate::stage::Stage;

type Cases = fn(&mut Stage);

pub const ALL: &[(&str, Cases)] = &[
    ("values of every type", values::typed),
    ("values that a type cannot hold", values::unrepresentable),
    ("keys of every type", keys::single),
    ("batches", keys::batches),
    ("scans", keys::scans),
    ("errors", errors::misfits),
    ("closed and leaked views", errors::closed),
    ("versions and waits", waits::versions),
    ("age", waits::age),
    ("watching", waits::watch),
    ("a held view", views::held),
];

//! Reads a live, memory-mapped copy of PostgreSQL tables: no network, no lock, no decoding.
//!
//! ```no_run
//! # fn main() -> tablecast::Result<()> {
//! let catalog = tablecast::open("catalog")?;
//! let view = catalog.view()?;
//! let products = view.table("products")?;
//! let price = products.column::<i64>("price")?;
//! if let Some(row) = products.get(42)? {
//!     println!("{}", row.get(&price)?);
//! }
//! # Ok(())
//! # }
//! ```

mod dataset;
mod deserialize;
mod diff;
mod error;
#[doc(hidden)]
pub mod format;
mod idle;
mod index;
mod key;
pub mod model;
mod row;
mod scalars;
mod system;
mod table;
mod value;
mod verify;
mod view;
mod wait;
mod watch;

pub use dataset::{Dataset, open};
pub use diff::{Change, Changes};
pub use error::{Error, ErrorKind, Result};
pub use format::scan::Rows;
pub use index::{Index, IndexRows};
pub use key::{Key, KeyPart};
pub use model::{Cell, Lsn, Version};
pub use row::{Column, Row};
pub use scalars::{Date, Decimal, Time, Timestamp};
pub use table::Table;
pub use value::{Array, Value};
pub use view::View;
pub use watch::{Update, Watch};

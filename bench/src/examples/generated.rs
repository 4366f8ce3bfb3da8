//! Copies of generated tables, for the examples.

use std::fmt::Write as _;
use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use fastrand::Rng;
use tablecast::model::row;
use tablecast::{Cell, Dataset};
use tablecast_volume::{Options, Volume};

/// A fixture that is being written.
pub struct Tables {
    folder: PathBuf,
    yaml: String,
}

impl Tables {
    pub fn new(folder: &Path) -> Self {
        Self { folder: folder.into(), yaml: "tables:\n".into() }
    }

    /// Adds a table whose key is its first `key` columns. A row's fields are separated by `|`.
    pub fn add(
        &mut self,
        name: &str,
        columns: &str,
        key: usize,
        rows: impl Iterator<Item = String>,
    ) -> Result<()> {
        let names = Vec::from_iter(columns.split(", ").filter_map(|it| it.split(' ').next()));
        let mut file = BufWriter::new(File::create(self.folder.join(name))?);
        [names.join("|")].into_iter().chain(rows).try_for_each(|row| writeln!(file, "{row}"))?;
        file.flush()?;
        let key = &names[..key];
        let fields = format!("file: {name}, columns: {columns:?}, keyColumns: {key:?}");
        Ok(writeln!(self.yaml, "- {{name: {name}, {fields}}}")?)
    }

    /// Builds the dataset, and raises the last column in 5% of one table's rows, so that they lie
    /// in overlays as in a copy that has been live for a while.
    pub fn build(self, dataset: &str, changing: &str) -> Result<Dataset> {
        let (fixture, directory) = (self.folder.join("fixture.yaml"), self.folder.join(dataset));
        fs::write(&fixture, self.yaml)?;
        let mut version = tablecast_fixture::build(fixture, &directory)?;
        let mut volume = Volume::open(&directory, Options::default())?;
        let dataset = Dataset::open(directory)?;
        let (view, mut rng) = (dataset.view()?, Rng::with_seed(1));
        let table = view.table(changing)?;
        let mut rows = Vec::new();
        for row in table.scan().filter(|_| rng.u8(..20) == 0) {
            let mut cells = row?.cells().collect::<Result<Vec<_>, _>>()?;
            if let Cell::Int(last) = cells.last_mut().context("a table has columns")? {
                *last += 1;
            }
            rows.push(row::encode(cells));
        }
        rng.shuffle(&mut rows);
        rows.iter().try_for_each(|row| volume.update(table.position(), None, row))?;
        version.position += 1;
        volume.publish(version, 0, 0)?;
        Ok(dataset)
    }
}

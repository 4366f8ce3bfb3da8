//! The bytes of the format. If this fails, readers in the field would misread the new files: raise
//! the format's version, update `docs/format.md`, and run with `UPDATE_GOLDEN=1`.

use std::fmt::Write;
use std::fs::{self, File};
use std::os::unix::fs::FileExt;

use tablecast::Dataset;

use crate::fixture::{all_texts, files, specimen, version};

const GOLDEN: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/golden.txt");

#[test]
fn the_writer_produces_the_golden_files() {
    let fixture = specimen();
    fixture.volume.seal().unwrap();
    let mut dump = String::new();
    for path in files(&fixture.directory) {
        let bytes = fs::read(&path).unwrap();
        writeln!(dump, "file {} {}", path.file_name().unwrap().display(), bytes.len()).unwrap();
        for (line, bytes) in
            bytes.chunks(32).enumerate().filter(|(_, bytes)| bytes.iter().any(|&byte| byte != 0))
        {
            let hex: String = bytes.iter().map(|byte| format!("{byte:02x}")).collect();
            writeln!(dump, "{:06x} {hex}", line * 32).unwrap();
        }
    }
    if std::env::var_os("UPDATE_GOLDEN").is_some() {
        fs::write(GOLDEN, &dump).unwrap();
    }
    assert_eq!(dump, fs::read_to_string(GOLDEN).unwrap());
}

#[test]
fn the_reader_understands_the_golden_files() {
    let directory = tempfile::tempdir().unwrap();
    let hex = |digits: &str| u64::from_str_radix(digits, 16).unwrap();
    for section in fs::read_to_string(GOLDEN).unwrap().split("file ").skip(1) {
        let mut lines = section.lines().map(|line| line.split_once(' ').unwrap());
        let (name, size) = lines.next().unwrap();
        let file = File::create(directory.path().join(name)).unwrap();
        file.set_len(size.parse().unwrap()).unwrap();
        for (offset, digits) in lines {
            let bytes: Vec<_> =
                (0..digits.len()).step_by(2).map(|at| hex(&digits[at..at + 2]) as u8).collect();
            file.write_all_at(&bytes, hex(offset)).unwrap();
        }
    }
    let view = Dataset::open(&directory).unwrap().view().unwrap();
    view.verify().unwrap();
    let table = view.table("t").unwrap();
    assert_eq!((view.version(), table.row_count().unwrap()), (version(3), 25));
    let expected = [
        ["3", "loaded 3", "\\N", "{}"],
        ["4", "inserted 4", "2024-02-29", "{1,2}"],
        ["6", "again 6", "infinity", "{1,2}"],
    ];
    assert_eq!(all_texts(table.range(1..12).unwrap()), expected);
    assert_eq!(
        all_texts(table.index("by_name").unwrap().get("loaded 69").unwrap()),
        [["69", "loaded 69", "2024-03-01", "{}"]]
    );
}

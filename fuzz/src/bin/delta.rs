//! Any bytes as a delta frame. What decodes must survive being encoded again.

#![no_main]

use tablecast::model::row;
use tablecast_protocol::delta::{FrameWriter, Record, records};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let decoded: Vec<_> = records(bytes).map_while(Result::ok).collect();
    let mut frame = FrameWriter::default();
    for &record in &decoded {
        frame.push(record);
        if let Record::Insert { row, .. }
        | Record::Update { row, .. }
        | Record::Delete { key: row, .. } = record
        {
            let cells: Vec<_> = row::cells(row).map_while(Result::ok).collect();
            assert!(row::cells(&row::encode(cells.clone())).eq(cells.into_iter().map(Ok)));
            assert!(row::fields(row).count() <= row.len());
        }
    }
    assert!(records(frame.records()).eq(decoded.into_iter().map(Ok)));
});

//! One shard to one file and back.

use std::collections::BTreeSet;

use bytes::Bytes;
use fastrand::Rng;
use parquet::file::reader::{FileReader, SerializedFileReader};
use tablecast::model::{Cell, ColumnType, Columns, Kind, Schema};
use tablecast_parquet::{Codec, Error};

use crate::rows::{self, Pattern};

fn codec(schema: &Schema) -> Codec {
    Codec::new(schema, &schema.maps()[0])
}

#[track_caller]
fn round_trip(schema: &Schema, shard: &Columns) -> Bytes {
    let file = Bytes::from(codec(schema).encode(shard).unwrap());
    let decoded = codec(schema).decode(file.clone()).unwrap();
    assert!(decoded == *shard, "the rows changed");
    file
}

fn random_shard(types: &[ColumnType], rows: usize, pattern: Pattern, holes: u16) -> Columns {
    let mut rng = Rng::with_seed(rows as u64);
    let columns = types.iter().map(|&ty| rows::column(ty, rows, pattern, holes, &mut rng));
    Columns { columns: columns.collect() }
}

fn shard_of(ty: ColumnType, texts: &[&str]) -> Columns {
    let mut shard = Columns::new(&[ty]);
    for text in texts {
        shard.push_row([ty.parse(text.as_bytes(), &mut Vec::new())]).unwrap();
    }
    shard
}

/// The rows as the Parquet library's own reader prints them.
fn printed(file: Bytes) -> Vec<String> {
    let reader = SerializedFileReader::new(file).unwrap();
    let rows = reader.get_row_iter(None).unwrap();
    rows.map(|row| row.unwrap().to_string()).collect()
}

#[test]
fn every_type_comes_back_in_every_encoding() {
    let types = rows::all_types();
    let mut encodings = BTreeSet::new();
    for pattern in [Pattern::Random, Pattern::Rising, Pattern::FewValues] {
        for (rows, holes) in [(0, 0), (1, 0), (33, 256), (130, 100), (1500, 0), (5000, 3)] {
            let shard = random_shard(&types, rows, pattern, holes);
            let reader =
                SerializedFileReader::new(round_trip(&rows::schema(&types), &shard)).unwrap();
            let chunks = reader.metadata().row_group(0).columns();
            encodings
                .extend(chunks.iter().flat_map(|chunk| chunk.encodings()).map(|e| e.to_string()));
        }
    }
    assert_eq!(
        Vec::from_iter(encodings).join(" "),
        "BYTE_STREAM_SPLIT DELTA_BINARY_PACKED DELTA_BYTE_ARRAY DELTA_LENGTH_BYTE_ARRAY PLAIN RLE RLE_DICTIONARY"
    );
}

#[test]
fn columns_of_several_pages_come_back() {
    let types = [Kind::Int8.into(), Kind::Text.into(), ColumnType::array_of(Kind::Uuid)];
    for pattern in [Pattern::Random, Pattern::Rising, Pattern::FewValues] {
        round_trip(&rows::schema(&types), &random_shard(&types, 140_000, pattern, 1));
    }
}

#[test]
fn floats_keep_their_bits_in_a_dictionary() {
    for ty in [Kind::Float4.into(), Kind::Float8.into()] {
        let mut texts = ["0", "-0", "NaN", "Infinity", "-Infinity", "0.1"].repeat(500);
        Rng::with_seed(1).shuffle(&mut texts);
        round_trip(&rows::schema(&[ty]), &shard_of(ty, &texts));
    }
}

#[test]
fn a_value_of_50_megabytes_and_a_thousand_columns_come_back() {
    let text = Kind::Text.into();
    let large = "0123456789".repeat(5_000_000);
    round_trip(&rows::schema(&[text]), &shard_of(text, &["a", &large]));
    let types = rows::all_types().repeat(23);
    round_trip(&rows::schema(&types), &random_shard(&types, 3, Pattern::Random, 60));
}

#[test]
fn another_reader_sees_values_and_a_text_field_only_where_cells_escape() {
    let ty = Kind::Decimal { precision: 5, scale: 2 }.into();
    let file = |ty, texts| round_trip(&rows::schema(&[ty]), &shard_of(ty, texts));
    assert_eq!(printed(file(ty, &["-1.50"])), ["{c0: -1.50}"]);
    assert_eq!(
        printed(file(ty, &["2.00", "NaN"])),
        ["{c0: 2.00, c0_text: null}", "{c0: null, c0_text: \"NaN\"}"]
    );
    let list = file(ColumnType::array_of(Kind::Date), &["{2024-02-29}", "{}"]);
    assert_eq!(printed(list), ["{c0: [2024-02-29]}", "{c0: []}"]);
}

#[test]
fn a_column_may_have_the_name_of_a_text_field() {
    let types = [Kind::Date.into(), Kind::Text.into()];
    let mut schema = rows::schema(&types);
    schema.tables[0].columns[1].name = "c0_text".to_owned();
    round_trip(&schema, &random_shard(&types, 50, Pattern::Rising, 128));
}

#[test]
fn repeated_large_values_stay_shared_in_the_file_and_after_it() {
    let mut rng = Rng::with_seed(2);
    let set = |_| format!("{{{}}}", [(); 200].map(|()| rng.u32(..).to_string()).join(","));
    let sets: Vec<String> = (0..20).map(set).collect();
    let mut texts: Vec<&str> = (0..3000).map(|_| &*sets[rng.usize(..20)]).collect();
    texts.extend(["{}", "{NULL}"]);
    for ty in [ColumnType::array_of(Kind::Int8), Kind::Text.into()] {
        let (schema, mut shard) = (rows::schema(&[ty]), shard_of(ty, &texts));
        shard.push_row([Cell::Null]).unwrap();
        let file = round_trip(&schema, &shard);
        assert!(file.len() < texts.len() * 200 * 8 / 100, "{} bytes", file.len());
        assert!(codec(&schema).decode(file).unwrap().bytes() < 2 * shard.bytes());
    }
}

#[test]
fn a_dictionary_is_chosen_though_the_sample_shows_few_repeats() {
    let mut rng = Rng::with_seed(3);
    let word = |_| String::from_iter([(); 24].map(|()| rng.alphanumeric()));
    let words: Vec<String> = (0..4000).map(word).collect();
    let texts: Vec<&str> = (0..100_000).map(|_| &*words[rng.usize(..4000)]).collect();
    let ty = Kind::Text.into();
    let file = round_trip(&rows::schema(&[ty]), &shard_of(ty, &texts));
    assert!(file.len() < 230_000, "{} bytes", file.len());
}

#[test]
fn any_flipped_bit_or_cut_is_an_error() {
    let types = [Kind::Int8.into(), ColumnType::array_of(Kind::Text)];
    let schema = rows::schema(&types);
    let file = round_trip(&schema, &random_shard(&types, 20, Pattern::Random, 50));
    for at in 0..file.len() {
        let mut flipped = file.to_vec();
        flipped[at] ^= 1 << (at % 8);
        for damaged in [flipped.into(), file.slice(..at)] {
            assert!(matches!(codec(&schema).decode(damaged), Err(Error::Damaged(_))));
        }
    }
}

#[test]
fn the_file_of_another_table_is_an_error() {
    let (int, text) = (Kind::Int8.into(), Kind::Text.into());
    let shard = random_shard(&[int, text], 3, Pattern::Rising, 0);
    let file = round_trip(&rows::schema(&[int, text]), &shard);
    for other in [&[int][..], &[int, text, text], &[Kind::Timestamp.into(), text]] {
        let decoded = codec(&rows::schema(other)).decode(file.clone());
        assert!(matches!(decoded, Err(Error::Damaged(_))));
    }
}

#[test]
fn a_cell_that_its_type_cannot_hold_is_refused_and_not_cut() {
    let shard = shard_of(Kind::Int8.into(), &["5000000000"]);
    for kind in [Kind::Int4, Kind::Text] {
        let encoded = codec(&rows::schema(&[kind.into()])).encode(&shard);
        assert!(matches!(encoded, Err(Error::WrongRow)));
    }
}

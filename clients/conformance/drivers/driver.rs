//! The Rust client's driver.

use std::collections::HashMap;
use std::ops::Bound;
use std::time::Duration;

use tablecast::model::ColumnType;
use tablecast::{
    Array, Cell, Dataset, Date, Decimal, KeyPart, Lsn, Result, Row, Table, Time, Timestamp, View,
    Watch,
};

type Reader = Box<dyn Fn(Row<'_>) -> Result<Option<String>>>;

#[derive(Default)]
struct Driver {
    dataset: Option<Dataset>,
    views: HashMap<String, View>,
    watch: Option<Watch>,
    readers: HashMap<(String, String), Reader>,
}

fn main() {
    let mut driver = Driver::default();
    for line in std::io::stdin().lines() {
        match driver.answer(&Vec::from_iter(line.unwrap().split('\t'))) {
            Ok(answer) => println!("{answer}"),
            Err(error) => println!("error {:?}", error.kind()),
        }
    }
}

impl Driver {
    fn answer(&mut self, request: &[&str]) -> Result<String> {
        let dataset = || self.dataset.as_ref().unwrap();
        let millis = |text: &str| Duration::from_millis(text.parse().unwrap());
        match *request {
            ["open", name] => self.dataset = Some(tablecast::open(name)?),
            ["view", slot] => drop(self.views.insert(slot.into(), dataset().view()?)),
            ["close", slot] => drop(self.views.remove(slot)),
            ["leak", count] => {
                for _ in 0..count.parse().unwrap() {
                    std::mem::forget(dataset().view()?);
                }
            }
            ["wait_version", slot, version, timeout] => {
                let view = dataset().wait_for_version(version.parse().unwrap(), millis(timeout))?;
                self.views.insert(slot.into(), view);
            }
            ["wait_lsn", slot, lsn, timeout] => {
                let view = dataset().wait_for_lsn(lsn.parse::<Lsn>().unwrap(), millis(timeout))?;
                self.views.insert(slot.into(), view);
            }
            ["version", slot] => return Ok(self.views[slot].version().to_string()),
            ["age"] => return Ok(dataset().age().as_millis().to_string()),
            ["count", slot, name] => {
                return Ok(self.views[slot].table(name)?.row_count()?.to_string());
            }
            ["watch", ref tables @ ..] => {
                let watch = dataset().watch(tables)?;
                return Ok(self.watch.insert(watch).view().version().to_string());
            }
            ["next", timeout, columns] => return self.next(millis(timeout), columns),
            [verb, slot, name, columns, ref rest @ ..] => {
                let view = self.views[slot].clone();
                let table = view.table(name)?;
                let rows = find(table, verb, rest)?.into_iter();
                let rows = rows.map(|row| self.print(table, columns, row));
                return Ok(rows.collect::<Result<Vec<_>>>()?.join(";"));
            }
            _ => panic!("unknown request {request:?}"),
        }
        Ok("ok".into())
    }

    fn next(&mut self, timeout: Duration, columns: &str) -> Result<String> {
        let Some(update) = self.watch.as_mut().unwrap().next_timeout(timeout)? else {
            return Ok("none".into());
        };
        let mut answer = update.view.version().to_string();
        for change in update.changes() {
            let change = change?;
            let table = update.view.table(&change.table.to_string())?;
            let old = self.print(table, columns, change.old)?;
            answer +=
                &format!(";{}:{old}>{}", change.table, self.print(table, columns, change.new)?);
        }
        Ok(answer)
    }

    fn print(&mut self, table: Table<'_>, columns: &str, row: Option<Row<'_>>) -> Result<String> {
        let Some(row) = row else { return Ok("none".into()) };
        let cells = columns.split(',').map(|column| {
            let id = (table.name().to_string(), column.to_owned());
            if !self.readers.contains_key(&id) {
                self.readers.insert(id.clone(), reader(table, column)?);
            }
            Ok(self.readers[&id](row)?.unwrap_or("null".into()))
        });
        Ok(cells.collect::<Result<Vec<_>>>()?.join(","))
    }
}

fn find<'a>(table: Table<'a>, verb: &str, rest: &[&str]) -> Result<Vec<Option<Row<'a>>>> {
    macro_rules! scan {
        ($source:expr, $order:expr, $how:expr) => {{
            let rows = match *$how {
                ["prefix", text] => $source.prefix(key(text))?,
                ["starts_with", text] => $source.starts_with(key(text))?,
                ["range", from, to] => $source.range::<Vec<Part>>((bound(from), bound(to)))?,
                _ => $source.scan(),
            };
            let rows = rows.map(|row| row.map(Some));
            if *$order == "desc" { rows.rev().collect() } else { rows.collect() }
        }};
    }
    match (verb, rest) {
        ("get", [text]) => Ok(vec![table.get(key(text))?]),
        ("get_many", texts) => table.get_many(&Vec::from_iter(texts.iter().map(|text| key(text)))),
        ("scan", ["-", order, how @ ..]) => scan!(table, order, how),
        ("scan", [index, order, how @ ..]) => scan!(table.index(index)?, order, how),
        _ => panic!("unknown request {verb}"),
    }
}

fn reader(table: Table<'_>, column: &str) -> Result<Reader> {
    let (name, ty) = column.split_once(':').unwrap();
    macro_rules! read {
        ($ty:ty, $print:expr) => {{
            let column = table.column::<Option<$ty>>(name)?;
            Box::new(move |row| Ok(row.get(&column)?.map($print)))
        }};
    }
    Ok(match ty {
        "bool" => read!(bool, plain),
        "int" => read!(i64, plain),
        "float" => read!(f64, bits),
        "decimal" => read!(Decimal, plain),
        "date" => read!(Date, |date| plain(date.days)),
        "time" => read!(Time, |time| plain(time.micros)),
        "timestamp" => read!(Timestamp, |time| plain(time.micros)),
        "uuid" => read!([u8; 16], in_hex),
        "str" => read!(&str, in_hex),
        "bytes" => read!(&[u8], in_hex),
        "text" => read!(String, in_hex),
        "int[]" => read!(Array<i64>, |array| list(array.map(plain))),
        "float[]" => read!(&[f64], |array| list(array.iter().copied().map(bits))),
        "str[]" => read!(Array<&str>, |array| list(array.map(in_hex))),
        "decimal[]" => read!(Array<Decimal>, |array| list(array.map(plain))),
        "uuid[]" => read!(&[[u8; 16]], |array| list(array.iter().map(in_hex))),
        _ => panic!("unknown type {ty}"),
    })
}

fn plain(value: impl ToString) -> String {
    value.to_string()
}

fn bits(value: f64) -> String {
    if value.is_nan() { "NaN".into() } else { format!("{:016x}", value.to_bits()) }
}

fn in_hex(bytes: impl AsRef<[u8]>) -> String {
    format!("x{}", hex::encode(bytes))
}

fn list(elements: impl Iterator<Item = String>) -> String {
    format!("[{}]", Vec::from_iter(elements).join(" "))
}

/// A key's part whose Rust type is known only at run time.
struct Part<'a>(&'a str);

impl KeyPart for Part<'_> {
    fn to_cell<'a>(&'a self, ty: ColumnType, scratch: &'a mut Vec<u8>) -> Option<Cell<'a>> {
        let Some((kind, text)) = self.0.split_once(':') else { return Some(Cell::Null) };
        macro_rules! typed {
            ($value:expr) => {
                Some(match $value.to_cell(ty, &mut Vec::new())? {
                    Cell::Int(value) => Cell::Int(value),
                    Cell::Bytes(bytes) => {
                        scratch.extend(bytes);
                        Cell::Bytes(scratch)
                    }
                    cell => panic!("no case has the key {cell:?}"),
                })
            };
        }
        match kind {
            "str" => text.to_cell(ty, scratch),
            "bool" => typed!(text == "true"),
            "int" => typed!(text.parse::<i64>().unwrap()),
            "float" => typed!(text.parse::<f64>().unwrap()),
            "decimal" => typed!(text.parse::<Decimal>().unwrap()),
            "date" => typed!(Date { days: text.parse().unwrap() }),
            "time" => typed!(Time { micros: text.parse().unwrap() }),
            "timestamp" => typed!(Timestamp { micros: text.parse().unwrap() }),
            _ => typed!(hex::decode(&text[1..]).unwrap()),
        }
    }
}

fn key(text: &str) -> Vec<Part<'_>> {
    text.split('|').map(Part).collect()
}

fn bound(text: &str) -> Bound<Vec<Part<'_>>> {
    match text.split_at(1) {
        ("=", text) => Bound::Included(key(text)),
        ("!", text) => Bound::Excluded(key(text)),
        _ => Bound::Unbounded,
    }
}

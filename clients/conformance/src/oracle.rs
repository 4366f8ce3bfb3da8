//! SQL that makes PostgreSQL print rows as drivers do.

/// A query for the rows of `source`, which is all that follows `FROM`.
pub fn rows(columns: &str, source: &str) -> String {
    let cells = columns.split(',').map(|column| {
        let (name, ty) = column.split_once(':').expect("a column is NAME:TYPE");
        let name = format!("\"{name}\"");
        format!("CASE WHEN {name} IS NULL THEN 'null' ELSE {} END", value(&name, ty))
    });
    let row = cells.collect::<Vec<_>>().join(" || ',' || ");
    format!("SELECT array_to_string(ARRAY(SELECT {row} FROM {source}), ';')")
}

fn value(of: &str, ty: &str) -> String {
    if let Some(ty) = ty.strip_suffix("[]") {
        let elements = format!("SELECT {} FROM unnest({of}) element", value("element", ty));
        return format!("'[' || array_to_string(ARRAY({elements}), ' ', 'null') || ']'");
    }
    match ty {
        "bool" | "int" | "decimal" => format!("{of}::text"),
        "float" => {
            format!("CASE WHEN {of} = 'NaN' THEN 'NaN' ELSE encode(float8send({of}), 'hex') END")
        }
        "date" => format!("({of} - date '1970-01-01')::text"),
        "time" | "timestamp" => format!("(extract(epoch FROM {of}) * 1000000)::int8::text"),
        "uuid" => format!("'x' || encode(uuid_send({of}), 'hex')"),
        "bytes" => format!("'x' || encode({of}, 'hex')"),
        "str" | "text" => format!("'x' || encode(convert_to(format('%s', {of}), 'UTF8'), 'hex')"),
        _ => panic!("no type is called {ty}"),
    }
}

//! The two spellings of a libpq connection string. No error quotes a value: it may be a password.

use std::collections::BTreeMap;

use percent_encoding::percent_decode_str;

/// Keywords and their values. A keyword given twice keeps its last value.
pub(crate) type Keywords = BTreeMap<String, String>;

pub(crate) fn parse(text: &str) -> Result<Keywords, String> {
    let text = text.trim();
    match text.strip_prefix("postgresql://").or_else(|| text.strip_prefix("postgres://")) {
        Some(rest) => parse_url(rest),
        None => parse_pairs(text),
    }
}

fn parse_url(rest: &str) -> Result<Keywords, String> {
    let mut keywords = Keywords::new();
    let mut set = |keyword: &str, encoded: &str| -> Result<(), String> {
        if !encoded.is_empty() {
            keywords.insert(decode(keyword)?, decode(encoded)?);
        }
        Ok(())
    };
    let rest = match rest.split_once('@').filter(|(login, _)| !login.contains('/')) {
        Some((login, rest)) => {
            let (user, password) = login.split_once(':').unwrap_or((login, ""));
            set("user", user)?;
            set("password", password)?;
            rest
        }
        None => rest,
    };
    let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
    let (authority, database) = rest.split_once('/').unwrap_or((rest, ""));
    if authority.contains('@') {
        return Err(ESCAPE_THE_PASSWORD.into());
    }
    let (hosts, ports): (Vec<_>, Vec<_>) = authority.split(',').map(split_port).unzip();
    if ports.iter().any(|port| !port.is_empty() && port.parse::<u16>().is_err()) {
        return Err(format!("the port is not a number; {ESCAPE_THE_PASSWORD}"));
    }
    set("host", &hosts.join(","))?;
    set("port", &ports.join(","))?;
    set("dbname", database)?;
    for pair in query.split('&').filter(|pair| !pair.is_empty()) {
        match pair.split_once('=').ok_or("a URL parameter has no \"=\"")? {
            ("ssl", "true") => set("sslmode", "require")?,
            (keyword, value) => set(keyword, value)?,
        }
    }
    Ok(keywords)
}

const ESCAPE_THE_PASSWORD: &str =
    "in a user name or password, write @ as %40, / as %2F and % as %25";

fn split_port(authority: &str) -> (&str, &str) {
    match authority.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
        Some((ipv6, rest)) => (ipv6, rest.strip_prefix(':').unwrap_or(rest)),
        None => authority.split_once(':').unwrap_or((authority, "")),
    }
}

fn decode(encoded: &str) -> Result<String, String> {
    let decoded = percent_decode_str(encoded).decode_utf8();
    decoded.map(Into::into).map_err(|_| format!("a %-escape is not UTF-8; {ESCAPE_THE_PASSWORD}"))
}

fn parse_pairs(mut rest: &str) -> Result<Keywords, String> {
    let is_keyword = |word: &str| word.bytes().all(|b| b.is_ascii_lowercase() || b == b'_');
    let mut keywords = Keywords::new();
    while !rest.is_empty() {
        let (keyword, after) =
            rest.split_once('=').filter(|(keyword, _)| is_keyword(keyword.trim_end())).ok_or(
                "write it as postgresql://user:password@host/database, or as keyword=value pairs",
            )?;
        let (value, after) = take_value(after.trim_start())?;
        keywords.insert(keyword.trim_end().into(), value);
        rest = after.trim_start();
    }
    Ok(keywords)
}

fn take_value(text: &str) -> Result<(String, &str), String> {
    let quoted = text.starts_with('\'');
    let mut characters = text[usize::from(quoted)..].chars();
    let mut value = String::new();
    loop {
        match characters.next() {
            Some('\\') => value.extend(characters.next()),
            Some('\'') if quoted => break,
            Some(space) if !quoted && space.is_ascii_whitespace() => break,
            Some(character) => value.push(character),
            None if quoted => return Err("a quoted value has no closing quote".into()),
            None => break,
        }
    }
    Ok((value, characters.as_str()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_spellings_give_the_same_keywords() {
        let url = parse("postgres://a%20b:p%40s'%2F@[::1]:5433,db2/shop?sslmode=verify-full\r\n");
        let pairs = parse(
            r"host=::1,db2 port = 5433, user='a b' password='p@s\'/' dbname=shop sslmode=verify-full",
        );
        assert_eq!(url.as_ref().unwrap()["password"], "p@s'/");
        assert_eq!(url, pairs);
    }

    #[test]
    fn a_socket_directory_may_be_escaped_or_a_parameter() {
        assert_eq!(parse("postgresql://%2Frun/db"), parse("postgresql:///db?host=/run"));
        assert_eq!(parse("postgresql://%2Frun/db").unwrap()["host"], "/run");
    }

    #[test]
    fn a_broken_string_is_refused_without_being_quoted() {
        for text in [
            "postgres://u:hunter2/x@h/db",
            "postgres://u:x@hunter2@h/db",
            "mysql://u:hunter2@h/db?a=b",
            "password='hunter2",
            "password=x hunter2 host=h",
        ] {
            assert!(!parse(text).unwrap_err().contains("hunter2"), "{text}");
        }
    }
}

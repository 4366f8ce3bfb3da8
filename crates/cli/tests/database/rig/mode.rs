//! Runs a test in each capture mode.

/// A capture mode, for the tests that must hold in each.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mode {
    Logical,
    VersionColumn,
    Reload,
}

impl Mode {
    /// A spec for tables, each given as its fields.
    pub fn spec(self, tables: &[impl AsRef<str>]) -> String {
        let (source, more) = match self {
            Self::Logical => ("", ""),
            Self::VersionColumn => {
                ("capture: VersionColumn, pollInterval: 100ms", ", versionColumn: version")
            }
            Self::Reload => ("capture: Reload, pollInterval: 100ms", ""),
        };
        let tables: Vec<_> =
            tables.iter().map(|fields| format!("{{{}{more}}}", fields.as_ref())).collect();
        format!("source: {{{source}}}\ntables: [{}]", tables.join(", "))
    }

    /// SQL that readies a table for this mode.
    pub fn preparation(self, table: &str) -> String {
        let sql = format!(
            "CREATE SEQUENCE IF NOT EXISTS versions; CREATE OR REPLACE FUNCTION raise() RETURNS trigger LANGUAGE plpgsql
               AS $$BEGIN NEW.version := nextval('versions'); RETURN NEW; END$$;
             ALTER TABLE {table} ADD version bigint NOT NULL DEFAULT 0; CREATE INDEX ON {table} (version);
             CREATE TRIGGER raise BEFORE INSERT OR UPDATE ON {table} FOR EACH ROW EXECUTE FUNCTION raise();"
        );
        if self == Self::VersionColumn { sql } else { String::new() }
    }
}

/// Makes a test of `$test(mode)` for each mode.
macro_rules! in_every_mode {
    ($test:ident) => {
        mod $test {
            use $crate::rig::Mode;

            #[test]
            fn logical() {
                super::$test(Mode::Logical);
            }

            #[test]
            fn version_column() {
                super::$test(Mode::VersionColumn);
            }

            #[test]
            fn reload() {
                super::$test(Mode::Reload);
            }
        }
    };
}
pub(crate) use in_every_mode;

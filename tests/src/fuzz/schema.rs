//! What the generator knows of the tables in `schema.sql`.

use std::collections::BTreeMap;

use crate::session::Session;

pub const SETUP: &str = include_str!("schema.sql");

/// Types that compare with each other. The name is that of one of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Class(pub &'static str);

impl Class {
    pub const INTEGER: Self = Self("bigint");
    pub const NUMERIC: Self = Self("numeric");
    pub const TEXT: Self = Self("text");
    pub const BOOLEAN: Self = Self("boolean");

    fn of(type_name: &str) -> Self {
        Self(match type_name {
            "int2" | "int4" | "int8" => "bigint",
            "bool" => "boolean",
            "_int4" => "int[]",
            other => ["numeric", "text", "float8", "citext", "date", "timestamptz", "uuid", "interval", "varbit"]
                .into_iter()
                .find(|known| *known == other)
                .unwrap_or_else(|| panic!("the generator does not know the type {other}")),
        })
    }

    /// Which of several equal values a group shows is unspecified. This makes them print alike, where they do not.
    pub fn canonical(self, value: &str) -> Option<String> {
        match self.0 {
            "numeric" => Some(format!("trim_scale({value})")),
            "float8" => Some(format!("{value} + 0")),
            "citext" => Some(format!("lower({value})")),
            "interval" => Some(format!("justify_interval({value})")),
            _ => None,
        }
    }

    pub fn has_min_and_max(self) -> bool {
        !matches!(self.0, "boolean" | "uuid" | "varbit")
    }
}

/// A column or any other expression.
#[derive(Clone, Debug)]
pub struct Value {
    pub sql: String,
    pub class: Class,
    pub role: Role,
    /// Never NULL or zero, in whatever order joins and conditions run.
    pub nonzero: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    Plain,
    /// No two rows share it.
    Unique,
    /// A window's rank, which filters like to bound.
    Rank,
    /// A partition or grouping key, which joins like to use.
    Key,
    /// Zero only in rows that no reader may meet: a stored CTE, a security barrier or a row policy removes them.
    Guarded,
    /// The result of an expression that can raise, which later ones like to read.
    Probed,
}

impl Value {
    pub fn new(sql: impl Into<String>, class: Class) -> Self {
        Self { sql: sql.into(), class, role: Role::Plain, nonzero: false }
    }

    pub fn integer(sql: impl Into<String>) -> Self {
        Self::new(sql, Class::INTEGER)
    }

    pub fn rank(sql: impl Into<String>) -> Self {
        Self::integer(sql).with_role(Role::Rank).nonzero_if(true)
    }

    pub fn with_role(self, role: Role) -> Self {
        Self { role, ..self }
    }

    pub fn nonzero_if(self, nonzero: bool) -> Self {
        Self { nonzero, ..self }
    }

    /// The same column where a row may occur several times, as after a join.
    pub fn repeated(self) -> Self {
        if self.role == Role::Unique { self.with_role(Role::Plain) } else { self }
    }
}

/// A query, or an item of a FROM clause.
#[derive(Clone, Debug)]
pub struct Relation {
    pub sql: String,
    pub columns: Vec<Value>,
    /// A rough count, which keeps joins small.
    pub rows: usize,
}

impl Relation {
    pub fn has(&self, role: Role) -> bool {
        self.columns.iter().any(|column| column.role == role)
    }

    /// Whether it is one of the tables that postgres_fdw reads.
    pub fn is_remote(&self) -> bool {
        matches!(self.sql.as_str(), "remote" | "sharded")
    }

    /// The column of this name, with or without a qualifier.
    pub fn column(&self, name: &str) -> Value {
        let found = self.columns.iter().find(|column| column.sql.rsplit('.').next() == Some(name));
        found.unwrap_or_else(|| panic!("{} has no column {name}", self.sql)).clone()
    }
}

#[derive(Clone, Debug)]
pub struct SortKey {
    pub value: Value,
    pub descending: bool,
    pub nulls_first: bool,
}

impl SortKey {
    pub fn ascending(value: Value) -> Self {
        Self { value, descending: false, nulls_first: false }
    }

    pub fn sql(&self) -> String {
        let order = match (self.descending, self.nulls_first) {
            (false, false) => "",
            (false, true) => " NULLS FIRST",
            (true, true) => " DESC",
            (true, false) => " DESC NULLS LAST",
        };
        format!("{}{order}", self.value.sql)
    }
}

pub struct Index {
    pub table: usize,
    pub keys: Vec<SortKey>,
    pub predicate: Option<String>,
}

pub struct Schema {
    /// Those that queries read. The first is the smallest.
    pub tables: Vec<Relation>,
    pub indexes: Vec<Index>,
    /// Values that occur in the tables.
    pub literals: BTreeMap<Class, Vec<String>>,
}

impl Schema {
    pub fn load(session: &mut Session) -> Self {
        let mut schema = Self { tables: Vec::new(), indexes: Vec::new(), literals: BTreeMap::new() };
        let tables = "SELECT relname FROM pg_class WHERE relnamespace = 'public'::regnamespace
                      AND relkind IN ('r', 'p', 'f') AND NOT relispartition AND relname <> 'target'
                      ORDER BY reltuples < 0, reltuples";
        for table in session.column(tables) {
            let columns = columns_of(session, &table, "attname");
            for Value { sql, class, .. } in &columns {
                let values = format!(
                    "SELECT DISTINCT quote_literal({sql}) || '::{}' FROM {table} WHERE {sql} IS NOT NULL ORDER BY 1",
                    class.0
                );
                schema.literals.entry(*class).or_insert_with(|| session.column(&values));
            }
            schema.load_indexes(session, &table);
            let rows = session.text(&format!("SELECT count(*) FROM {table}")).parse().expect("a count");
            schema.tables.push(Relation { sql: table, columns, rows });
        }
        schema.literals.insert(Class::INTEGER, ["1", "0", "2", "3", "4", "5", "9", "-1"].map(Into::into).to_vec());
        schema
    }

    pub fn table(&self, name: &str) -> &Relation {
        self.tables.iter().find(|table| table.sql == name).unwrap_or_else(|| panic!("no table {name}"))
    }

    fn load_indexes(&mut self, session: &mut Session, table: &str) {
        let indexes = format!(
            "SELECT indexrelid::regclass::text, indoption, pg_get_expr(indpred, indrelid) FROM pg_index
             WHERE indrelid = '{table}'::regclass AND indnkeyatts > 1 ORDER BY 1"
        );
        for row in session.run(&indexes).rows {
            let [Some(index), Some(options), predicate] = &row[..] else { panic!("not an index: {row:?}") };
            let keys = columns_of(session, index, "pg_get_indexdef(attrelid, attnum, false)")
                .into_iter()
                .zip(options.split(' '))
                .map(|(value, bits)| SortKey {
                    value,
                    descending: matches!(bits, "1" | "3"),
                    nulls_first: matches!(bits, "2" | "3"),
                });
            self.indexes.push(Index { table: self.tables.len(), keys: keys.collect(), predicate: predicate.clone() });
        }
    }
}

fn columns_of(session: &mut Session, relation: &str, name: &str) -> Vec<Value> {
    let query = format!(
        "SELECT {name}, typname, relrowsecurity
         FROM pg_attribute JOIN pg_type t ON t.oid = atttypid JOIN pg_class c ON c.oid = attrelid
         WHERE attrelid = '{relation}'::regclass AND attnum > 0 AND attname !~ '^true_' ORDER BY attnum"
    );
    let column = |row: &Vec<Option<String>>| {
        let [Some(name), Some(type_name), Some(has_policy)] = &row[..] else { panic!("not a column: {row:?}") };
        let role = match name.as_str() {
            "id" => Role::Unique,
            "p" if has_policy == "t" => Role::Guarded,
            _ => Role::Plain,
        };
        Value::new(name, Class::of(type_name)).with_role(role).nonzero_if(name == "id" || name == "p")
    };
    session.run(&query).rows.iter().map(column).collect()
}

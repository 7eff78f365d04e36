//! The first rows of each group, and the queries that read them.

use super::Generator;

const KEYS: [&str; 9] = ["k", "k", "k", "g", "g", "city", "g, city", "", ""];
const UNIQUE_ORDERS: [&str; 7] = ["ts", "ts DESC", "ts DESC", "v DESC, id", "day DESC, id", "ts DESC, id", "note, id"];
const TIED_ORDERS: [&str; 5] = ["day", "day DESC", "v DESC", "ts / 20000 DESC", "state"];

impl Generator {
    pub(super) fn ranked_total(&mut self) -> String {
        let key = self.pick(&KEYS);
        format!("SELECT {} FROM {} r{}", self.totals("r"), self.ranked(key), self.maybe_where(25, "r"))
    }

    pub(super) fn ranked_page(&mut self) -> String {
        let key = self.pick(&KEYS);
        let from = format!("{} r{}", self.ranked(key), self.maybe_where(25, "r"));
        let order = if key.is_empty() || self.chance(25) { self.pick(&["v DESC", "ts DESC"]) } else { key };
        format!("SELECT id, k, v FROM {from} ORDER BY {order}, id LIMIT {}", self.pick(&[1, 10, 100]))
    }

    /// SQL does not say which rows such a LIMIT keeps, so they are only counted.
    pub(super) fn ranked_limit(&mut self) -> String {
        let key = self.pick(&KEYS);
        let from = format!("{} r{}", self.ranked(key), self.maybe_where(25, "r"));
        format!("SELECT count(v) FROM (SELECT * FROM {from} LIMIT {}) page", self.pick(&[1, 10, 100]))
    }

    pub(super) fn ranked_sublink(&mut self) -> String {
        let key = self.pick(&["k", "k", "g"]);
        let ranked = self.ranked(key);
        let condition = match self.below(5) {
            0 => return format!("SELECT EXISTS (SELECT FROM {ranked} r{})", self.maybe_where(50, "r")),
            1 => format!("o.id IN (SELECT id FROM {ranked} r)"),
            2 => format!("o.{key} IN (SELECT {key} FROM {ranked} r WHERE {})", self.filter("r")),
            3 => format!("NOT EXISTS (SELECT FROM {ranked} r WHERE r.{key} = o.{key} AND r.v > o.v)"),
            _ => format!("EXISTS (SELECT FROM {ranked} r WHERE r.{key} = o.{key} AND r.v > o.v)"),
        };
        let (totals, outer, filter) = (self.totals("o"), self.outer_table(), self.selective_filter("o"));
        format!("SELECT {totals} FROM {outer} o WHERE {filter} AND {condition}")
    }

    pub(super) fn ranked_join(&mut self) -> String {
        let key = self.pick(&["k", "k", "k", "g"]);
        let (outer, join) = (self.outer_table(), self.pick(&["JOIN", "JOIN", "LEFT JOIN"]));
        let filter = if self.chance(75) { self.selective_filter("o") } else { self.filter("o") };
        let from = format!("{outer} o {join} {} r ON r.{key} = o.{key} WHERE {filter}", self.ranked(key));
        if self.chance(25) {
            format!("SELECT o.id, r.id FROM {from} ORDER BY o.id, r.id LIMIT {}", self.pick(&[1, 20]))
        } else {
            format!("SELECT {} FROM {from}", self.totals("r"))
        }
    }

    pub(super) fn ranked_pair(&mut self) -> String {
        let key = self.pick(&["k", "k", "g", ""]);
        let (left, right, on) = (self.ranked(key), self.ranked(key), self.pick(&["k", "k", "id", "v"]));
        format!(
            "SELECT {} FROM {left} a JOIN {right} b ON b.{on} = a.{on}{}",
            self.totals("b"),
            self.maybe_where(40, "a")
        )
    }

    /// A FROM item without its alias. `key` is empty for a single partition.
    fn ranked(&mut self, key: &str) -> String {
        if key == "k" && self.chance(15) { format!("latest_{}", self.table()) } else { format!("({})", self.cut(key)) }
    }

    /// A query for the first rows of each partition.
    pub(super) fn cut(&mut self, key: &str) -> String {
        if !key.is_empty() && self.chance(20) {
            let (source, order) = (self.source(), self.pick(&UNIQUE_ORDERS));
            return format!("SELECT DISTINCT ON ({key}) t.* FROM {source} ORDER BY {key}, {order}");
        }
        format!("SELECT * FROM ({}) s WHERE {}", self.numbered(key), self.bound(key))
    }

    /// A query that gives every row a rank, `rn`.
    pub(super) fn numbered(&mut self, key: &str) -> String {
        let function = self.pick(&["row_number", "row_number", "row_number", "rank", "dense_rank"]);
        let ties = function != "row_number" && self.chance(70);
        let order = self.pick(if ties { &TIED_ORDERS[..] } else { &UNIQUE_ORDERS });
        let partition = if key.is_empty() { String::new() } else { format!("PARTITION BY {key} ") };
        format!("SELECT t.*, {function}() OVER ({partition}ORDER BY {order}) AS rn FROM {}", self.source())
    }

    fn bound(&mut self, key: &str) -> String {
        let sizes = if key.is_empty() { [5, 20, 100, 5000] } else { [2, 3, 10, 100] };
        let size = self.pick(&sizes);
        match self.below(5) {
            0 | 1 => "rn = 1".into(),
            2 => format!("rn BETWEEN {} AND {}", size + 1, 2 * size),
            _ => format!("rn <= {size}"),
        }
    }

    /// What follows FROM, with the table as `t`.
    fn source(&mut self) -> String {
        let join = if self.chance(12) { " JOIN account USING (k)" } else { "" };
        format!("{} t{join}{}", self.table(), self.maybe_where(45, "t"))
    }
}

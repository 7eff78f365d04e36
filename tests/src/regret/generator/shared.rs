//! CTEs and subqueries that are read several times.

use super::Generator;

impl Generator {
    pub(super) fn cte_scalars(&mut self) -> String {
        format!("{} {}", self.with(), self.scalars("c"))
    }

    pub(super) fn cte_self_join(&mut self) -> String {
        format!("{} {}", self.with(), self.self_join("c"))
    }

    pub(super) fn repeated(&mut self) -> String {
        let subquery = format!("({})", self.body());
        if self.chance(50) { self.scalars(&subquery) } else { self.self_join(&subquery) }
    }

    pub(super) fn cte_correlated(&mut self) -> String {
        let lookups = self.several(1, |this| {
            let key = this.pick(&["k", "k", "g", "id"]);
            let filter = if this.chance(30) { format!(" AND {}", this.filter("b")) } else { String::new() };
            match this.below(3) {
                0 => format!("EXISTS (SELECT FROM c b WHERE b.{key} = a.{key} AND b.v > a.v{filter})"),
                _ => format!("(SELECT max(b.v) FROM c b WHERE b.{key} = a.{key}{filter})"),
            }
        });
        format!("{} SELECT a.id, {lookups} FROM c a WHERE {}", self.with(), self.narrow_filter("a"))
    }

    /// Stock computes only as much of the CTE as these readers ask for.
    pub(super) fn cte_early_stops(&mut self) -> String {
        let ranks = self.chance(35);
        let key = self.pick(&["k", "g"]);
        let with = if ranks { format!("WITH c AS ({})", self.numbered(key)) } else { self.with() };
        let readers = self.several(2, |this| {
            let filter = if ranks { format!("r.rn = {}", 1 + this.below(3)) } else { this.filter("r") };
            match this.below(3) {
                0 => format!("(SELECT count(v) FROM (SELECT * FROM c r WHERE {filter} LIMIT 10) page)"),
                _ => format!("EXISTS (SELECT FROM c r WHERE {filter})"),
            }
        });
        format!("{with} SELECT {readers}")
    }

    /// The estimate for a filtered reader decides how it is joined.
    pub(super) fn cte_join(&mut self) -> String {
        let readers = self.several(2, |this| {
            format!("(SELECT sum(r.v) FROM c r WHERE {} AND {})", this.filter("r"), this.account_test("r"))
        });
        format!("{} SELECT {readers}", self.with())
    }

    fn scalars(&mut self, relation: &str) -> String {
        let filter = self.pick(&[Self::filter, Self::filter, Self::selective_filter]);
        let readers = self.several(2, |this| {
            let aggregate = this.pick(&["count(*)", "sum(r.v)", "max(r.ts)", "min(r.note)"]);
            let clause = if this.chance(85) { format!(" WHERE {}", filter(this, "r")) } else { String::new() };
            format!("(SELECT {aggregate} FROM {relation} r{clause})")
        });
        format!("SELECT {readers}")
    }

    fn self_join(&mut self, relation: &str) -> String {
        let on = self.pick(&["b.k = a.k", "b.k = a.k AND b.g = a.g", "b.v = a.v", "b.id = a.id + 1"]);
        // A hot key on both sides of a join would square the number of rows.
        let mut filters = vec![if on.contains(".id") { self.filter("a") } else { self.selective_filter("a") }];
        filters.extend(self.chance(50).then(|| self.filter("b")));
        let third = if self.chance(20) { format!(" JOIN {relation} d ON d.id = b.id") } else { String::new() };
        let from = format!("{relation} a JOIN {relation} b ON {on}{third}");
        format!("SELECT {} FROM {from} WHERE {}", self.totals("b"), filters.join(" AND "))
    }

    /// A list of `least` items, or one or two more.
    fn several(&mut self, least: usize, mut make: impl FnMut(&mut Self) -> String) -> String {
        let count = least + self.pick(&[0, 0, 1, 2]);
        (0..count).map(|_| make(self)).collect::<Vec<_>>().join(", ")
    }

    fn with(&mut self) -> String {
        format!("WITH c AS {}({})", self.pick(&["", "", "", "MATERIALIZED "]), self.body())
    }

    fn body(&mut self) -> String {
        let (table, filter) = (self.table(), self.maybe_where(35, "t"));
        match self.below(6) {
            0 => format!("SELECT t.* FROM {table} t JOIN {} USING (k){filter}", self.accounts()),
            1 => format!("SELECT * FROM {table} t WHERE {}", self.account_test("t")),
            2 => {
                let others = ["id", "ts", "day", "state", "g", "v", "city", "zip", "region", "note"];
                let aggregates = others.map(|column| format!("min({column}) AS {column}")).join(", ");
                format!("SELECT k, {aggregates} FROM {table} t{filter} GROUP BY k")
            }
            3 => self.cut("k"),
            _ => format!("SELECT * FROM {table} t{filter}"),
        }
    }

    /// An anti join or a semi-join.
    fn account_test(&mut self, alias: &str) -> String {
        let (test, accounts) = (self.pick(&["NOT EXISTS", "NOT EXISTS", "EXISTS"]), self.accounts());
        format!("{test} (SELECT FROM {accounts} x WHERE x.k = {alias}.k AND x.tier {} 3)", self.pick(&["=", "<"]))
    }

    fn accounts(&mut self) -> &'static str {
        self.pick(&["account", "unindexed_account", "unindexed_account"])
    }
}

//! Conditions, most of which the planner misjudges. `@` stands for the relation's alias.

use super::Generator;

impl Generator {
    /// A WHERE clause, in `percent` cases of a hundred.
    pub(super) fn maybe_where(&mut self, percent: usize, alias: &str) -> String {
        if self.chance(percent) { format!(" WHERE {}", self.filter(alias)) } else { String::new() }
    }

    pub(super) fn filter(&mut self, alias: &str) -> String {
        let make = self.pick(&[Self::plain, Self::plain, Self::correlated, Self::hidden, Self::by_age]);
        make(self).replace('@', alias)
    }

    /// Keeps at most 100 rows, so that stock can afford a scan for each.
    pub(super) fn narrow_filter(&mut self, alias: &str) -> String {
        let (first, count) = (1 + self.below(1900), self.pick(&[1, 5, 25, 100]));
        let range = format!("BETWEEN {first} AND {}", first + count - 1);
        match self.below(3) {
            0 => format!("{alias}.id + 0 {range} AND {alias}.id + 1 > {first}"),
            _ => format!("{alias}.id {range}"),
        }
    }

    /// Keeps a small share of the rows, though often far more than estimated.
    pub(super) fn selective_filter(&mut self, alias: &str) -> String {
        match self.below(5) {
            0 => self.correlated().replace('@', alias),
            1 => format!("{alias}.day = {}", 90 + self.below(10)),
            2 => format!("{alias}.v + 0 = {}", self.below(1000)),
            _ => self.narrow_filter(alias),
        }
    }

    fn plain(&mut self) -> String {
        match self.below(7) {
            0 => format!("@.g = {}", self.below(20)),
            1 => format!("@.k = {}", self.pick(&[0, 7, 1234])),
            2 => format!("@.k < {}", self.pick(&[5, 100, 1000])),
            3 => format!("@.k IN (0, {}, {})", self.below(2000), self.below(2000)),
            4 => format!("@.note LIKE '%{:x}%'", self.below(256)),
            _ => format!("@.v < {}", self.pick(&[2, 20, 200, 900])),
        }
    }

    fn correlated(&mut self) -> String {
        let (value, columns) = (self.below(50), &["city", "zip", "region"][..self.pick(&[2, 3, 3])]);
        columns.iter().map(|column| format!("@.{column} = {value}")).collect::<Vec<_>>().join(" AND ")
    }

    /// Expressions have no statistics, so these get default estimates that are far too high or too low.
    fn hidden(&mut self) -> String {
        match self.below(5) {
            0 => format!("@.v + 0 > {}", self.pick(&[10, 900, 997])),
            1 => format!("@.g + 0 = {}", self.below(20)),
            2 => format!("@.v + 0 BETWEEN 0 AND {}", self.pick(&[5, 100, 800])),
            3 => format!("@.id % {} = 0", self.pick(&[2, 4, 1000])),
            _ => format!("@.g % 2 = 0 AND @.v % {} = 1", self.pick(&[2, 10])),
        }
    }

    /// The rows lie at one end of the order key. In `stale`, the statistics have not seen the newest.
    fn by_age(&mut self) -> String {
        match self.below(6) {
            0 => format!("@.day = {}", 90 + self.below(10)),
            1 => format!("@.day >= {}", self.pick(&[50, 91, 98])),
            2 => format!("@.day < {}", self.pick(&[1, 10, 50])),
            3 => format!("@.ts > {}", self.pick(&[500_000, 920_000, 995_000])),
            _ => format!("@.state = '{}'", self.pick(&["open", "open", "done"])),
        }
    }
}

//! PartitionTopN's own hashing, equality and order, against the server's operators.

#[pgrx::pg_schema]
mod tests {
    use pgrx::pg_sys::{self, Const, Datum, Oid};
    use pgrx::pg_test;

    use super::super::{analyzed, run};
    use crate::pg::catalog::types::ValueType;
    use crate::pg::ffi::node::Node;
    use crate::pg::scan::tuple::datum::Scratch;
    use crate::pg::scan::tuple::key_spec::KeySpec;
    use crate::pg::scan::tuple::keys::{HashedKey, SortedKey, compare_row};
    use crate::pg::scan::tuple::row::{Fields, Layout};

    /// A type, and values around its edges. Each list also gets a NULL.
    const SAMPLES: [(&str, &str); 20] = [
        ("bool", "f|t"),
        ("int2", "-32768|-1|0|1|32767"),
        ("int4", "-2147483648|-1|0|65536|2147483647"),
        ("int8", "-9223372036854775808|-1|0|4294967296|9223372036854775807"),
        ("oid", "0|1|2147483648|4294967295"),
        ("\"char\"", "a|b|\\377"),
        ("date", "-infinity|1999-12-31|2000-01-01|infinity"),
        ("time", "00:00|12:00|24:00"),
        ("timestamptz", "-infinity|1999-12-31 23:00+00|2000-01-01 00:00+01|2024-02-29|infinity"),
        ("uuid", "00000000000000000000000000000001|01000000000000000000000000000000|ff000000000000000000000000000000"),
        ("bytea", "\\x|\\x00|\\x0000|\\x7f|\\x80|\\xff00"),
        ("text COLLATE \"C\"", "|a|a |B|ab"),
        ("text", "|a|a |B|ab"),
        ("bpchar", "|a|a |B"),
        ("numeric", "-Infinity|-1e300|-1.5|-1e-300|0|0.000|1e-300|1|1.00|1.0001|9999|10000|1e300|Infinity|NaN"),
        ("float4", "-Infinity|-2.5|-1e-40|-0|0|1.5|Infinity|NaN|-NaN"),
        ("float8", "-Infinity|-2.5|-1e-310|-0|0|1.5|Infinity|NaN|-NaN"),
        ("interval", "-1 day|24 hours|1 day|30 days|1 month"),
        ("numeric[]", "{}|{1}|{1.0}|{1,NULL}|{1,2}"),
        ("mood", "high|low|middle"),
    ];

    fn sample(type_name: &str, values: &str, direction: &str) -> (KeySpec, Oid, Vec<Option<Datum>>) {
        let casts: Vec<_> = values.split('|').map(|value| format!("'{value}'::{type_name}")).collect();
        let query = analyzed(&format!("SELECT {} ORDER BY 1 {direction}", casts.join(", ")));
        let results = query.results().into_iter().map(|target| target.value().unwrap());
        let datum = |value: Node| {
            // SAFETY: the expression is well formed, and folds without a planner.
            let folded =
                unsafe { Node::from_ptr(pg_sys::eval_const_expressions(std::ptr::null_mut(), value.as_ptr())) };
            Some(folded.and_then(Node::cast::<Const>).unwrap().constvalue)
        };
        let (clause, of_type) = (query.sort_keys()[0], ValueType::of(results.clone().next().unwrap()));
        let key = KeySpec {
            column: 0,
            sort_operator: clause.sortop,
            equality_operator: clause.eqop,
            collation: of_type.collation,
            nulls_first: clause.nulls_first,
        };
        (key, of_type.oid, results.map(datum).chain([None]).collect())
    }

    /// # Safety
    /// Both values are of the key's type.
    unsafe fn holds(operator: Oid, key: &KeySpec, left: Datum, right: Datum) -> bool {
        // SAFETY: both values are of the type that the operator takes.
        unsafe { pg_sys::OidFunctionCall2Coll(pg_sys::get_opcode(operator), key.collation, left, right) }.value() != 0
    }

    /// # Safety
    /// The values are of that type, and the key is for it.
    unsafe fn check_every_pair(key: &KeySpec, type_id: Oid, values: &[Option<Datum>], what: &str) {
        let mut layout = Layout::new(&[(0, type_id)], 0);
        let (hashed, sorted) = (HashedKey::new(key, layout.columns[0]), [SortedKey::new(key, layout.columns[0])]);
        let (mut value, mut null) = (Datum::null(), true);
        let fields = Fields { values: &raw mut value, nulls: &raw mut null };
        // SAFETY: the values have the key's type, and `fields` is a row of one column.
        unsafe {
            let scratch = Scratch::new(pg_sys::CreateStandaloneExprContext());
            let hash = || hashed.hash(fields, 0, scratch);
            let precedes = |left: Option<Datum>, right: Option<Datum>| match (left, right) {
                (Some(left), Some(right)) => holds(key.sort_operator, key, left, right),
                _ => left.is_none() == key.nulls_first && right.is_some() == key.nulls_first,
            };
            for (j, &right) in values.iter().enumerate() {
                fields.set(0, right);
                let (mut stored, stored_hash) = (vec![0; layout.measure(fields, scratch)], hash());
                layout.write(fields, &mut stored);
                for (i, &left) in values.iter().enumerate() {
                    fields.set(0, left);
                    let equal = match (left, right) {
                        (Some(left), Some(right)) => holds(key.equality_operator, key, left, right),
                        _ => left.is_none() && right.is_none(),
                    };
                    let order = precedes(right, left).cmp(&precedes(left, right));
                    assert_eq!(compare_row(&sorted, fields, &stored, scratch), order, "{what}: {i} and {j}");
                    assert_eq!(hashed.equals(fields.get(0), &stored, scratch), equal, "{what}: {i} and {j}");
                    let mut own = vec![0; layout.measure(fields, scratch)];
                    layout.write(fields, &mut own);
                    let abbreviated = sorted[0].abbreviate(&own, scratch).cmp(&sorted[0].abbreviate(&stored, scratch));
                    assert!(abbreviated.is_eq() || abbreviated == order, "{what}: {i} and {j}");
                    assert!(!equal || hash() == stored_hash, "{what}: {i} and {j}");
                }
            }
        }
    }

    #[pg_test]
    fn keys_hash_match_and_sort_as_the_operators_say() {
        run("CREATE TYPE mood AS ENUM ('low', 'middle', 'high')");
        for (type_name, values) in SAMPLES {
            for direction in ["ASC", "DESC", "ASC NULLS FIRST", "DESC NULLS LAST"] {
                let (key, type_id, values) = sample(type_name, values, direction);
                // SAFETY: the key and the values come from one query.
                unsafe { check_every_pair(&key, type_id, &values, &format!("{type_name} {direction}")) };
            }
        }
    }
}

//! How much work a plan did, from counts that do not depend on the machine or its load.

use serde_json::Value;

use crate::plan::Plan;

const ROWS: [&str; 4] =
    ["Actual Rows", "Rows Removed by Filter", "Rows Removed by Join Filter", "Rows Removed by Index Recheck"];
const BUFFERS: [&str; 4] = ["Shared Hit Blocks", "Shared Read Blocks", "Temp Read Blocks", "Temp Written Blocks"];
const COMPARISONS_PER_ROW: f64 = 4.0;

/// The work in a serial plan from `EXPLAIN (ANALYZE, BUFFERS)`. One unit is:
///
/// - a row that a node returned or filtered out. What PartitionTopN reads is what its child returned, so its own
///   `Rows In`, `Rows Read` and `Rows Removed` add nothing;
/// - a start of a node;
/// - a buffer access. The top node's figures include those of all others;
/// - four comparisons of a sort, which take about as long as passing on a row. Sorting n rows takes n log2 m, where m
///   is the number of rows that are held at a time.
pub fn work(plan: &Plan) -> f64 {
    let of_node = |node: &Value| (sum(node, &ROWS) + 1.0) * loops(node) + comparisons(node) / COMPARISONS_PER_ROW;
    plan.nodes().into_iter().map(of_node).sum::<f64>() + sum(&plan.0["Plan"], &BUFFERS)
}

fn comparisons(node: &Value) -> f64 {
    // A sort that is rescanned need not sort again, so its input tells how often it did.
    let mut children = node["Plans"].as_array().into_iter().flatten();
    let Some(input) = children.find(|child| child["Parent Relationship"] == "Outer") else { return 0.0 };
    let total = rows(input) * loops(input);
    let held = match node["Node Type"].as_str() {
        Some("Sort") if node["Sort Method"] == "top-N heapsort" => rows(node),
        Some("Sort") => rows(input),
        Some("Incremental Sort") => total / sum(&node["Full-sort Groups"], &["Group Count"]).max(1.0),
        _ => return 0.0,
    };
    total * held.max(1.0).log2()
}

/// The average for one loop.
fn rows(node: &Value) -> f64 {
    sum(node, &["Actual Rows"])
}

fn loops(node: &Value) -> f64 {
    sum(node, &["Actual Loops"])
}

fn sum(node: &Value, labels: &[&str]) -> f64 {
    labels.iter().filter_map(|label| node[label].as_f64()).sum()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn node(kind: &str, rows: u32, loops: u32, mut more: Value) -> Value {
        more["Node Type"] = kind.into();
        more["Parent Relationship"] = "Outer".into();
        more["Actual Rows"] = rows.into();
        more["Actual Loops"] = loops.into();
        more
    }

    fn work_of(top: Value) -> f64 {
        work(&Plan(json!({ "Plan": top })))
    }

    /// What the comparisons add to the work of a sort that returns 16 rows in each of 3 loops.
    fn sorting(kind: &str, input_loops: u32, mut more: Value) -> f64 {
        more["Plans"] = json!([node("Seq Scan", 1024, input_loops, json!({}))]);
        work_of(node(kind, 16, 3, more.clone())) - work_of(node("Result", 16, 3, more))
    }

    #[test]
    fn rows_count_in_every_loop_whether_returned_or_removed() {
        let outer = node("Seq Scan", 10, 1, json!({ "Rows Removed by Filter": 90 }));
        let inner = node("Bitmap Heap Scan", 5, 10, json!({ "Rows Removed by Index Recheck": 2 }));
        let join = node("Nested Loop", 20, 1, json!({ "Rows Removed by Join Filter": 30, "Plans": [outer, inner] }));
        assert_eq!(work_of(join), 101.0 + 80.0 + 51.0);
    }

    #[test]
    fn a_loop_without_rows_counts_and_a_node_that_never_ran_does_not() {
        assert_eq!(work_of(node("Index Scan", 0, 500, json!({}))), 500.0);
        assert_eq!(work_of(node("Sort", 0, 0, json!({ "Plans": [node("Seq Scan", 0, 0, json!({}))] }))), 0.0);
    }

    #[test]
    fn buffers_count_at_the_top_only() {
        let scan = node("Seq Scan", 0, 1, json!({ "Shared Hit Blocks": 100, "Shared Read Blocks": 20 }));
        let more = json!({
            "Shared Hit Blocks": 100, "Shared Read Blocks": 20, "Temp Read Blocks": 3, "Temp Written Blocks": 4,
            "Plans": [scan],
        });
        assert_eq!(work_of(node("Materialize", 0, 1, more)), 2.0 + 127.0);
    }

    #[test]
    fn what_partition_topn_reads_counts_once() {
        let more = json!({ "Rows Read": 100, "Rows Removed": 90, "Plans": [node("Index Scan", 10, 10, json!({}))] });
        assert_eq!(work_of(node("Custom Scan", 10, 1, more)), 11.0 + 110.0);
    }

    #[test]
    fn a_sort_counts_its_whole_input_each_time_that_it_reads_it() {
        assert_eq!(sorting("Sort", 1, json!({})), 256.0 * 10.0);
        assert_eq!(sorting("Sort", 3, json!({})), 3.0 * 256.0 * 10.0);
    }

    #[test]
    fn a_sort_that_holds_fewer_rows_counts_less() {
        assert_eq!(sorting("Sort", 1, json!({ "Sort Method": "top-N heapsort" })), 256.0 * 4.0);
        assert_eq!(sorting("Incremental Sort", 1, json!({ "Full-sort Groups": { "Group Count": 32 } })), 256.0 * 5.0);
    }
}

//! `winnow.verify`: runs a query with the extension on and off, and compares digests of the answers.

use std::ffi::{CStr, c_int};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::{Duration, Instant};

use pgrx::PgSqlErrorCode::{ERRCODE_READ_ONLY_SQL_TRANSACTION, ERRCODE_UNDEFINED_PARAMETER};
use pgrx::pg_sys::{self, CmdType, DestReceiver, MemoryContext, Oid, TupleDesc, TupleTableSlot};

use super::statement::{Statement, Values};
use super::{Row, refuse};
use crate::optimizer::plan::facts::Facts;
use crate::pg::ffi::errors::{boundary, protect};
use crate::pg::ffi::memory::new_context;
use crate::pg::ffi::raw::OidOutputFunctionCall;
use crate::pg::rewrite::blocks::QueryBlocks;
use crate::pg::rewrite::lift::lift;
use crate::pg::rewrite::templates::Templates;
use crate::pg::settings;

pub fn verify(sql: &str, values: Option<&Values>) -> Row {
    let (statement, _) = Statement::checked(sql, values);
    if statement.analyzed.commandType != CmdType::CMD_SELECT || statement.query.hasModifyingCTE {
        refuse(
            ERRCODE_READ_ONLY_SQL_TRANSACTION,
            "winnow.verify cannot run a statement that writes",
            "Pass a read-only SELECT.",
        );
    }
    if statement.lacks_values() {
        refuse(
            ERRCODE_UNDEFINED_PARAMETER,
            "winnow.verify cannot run a statement with parameters that have no values",
            "Pass their values, as in params => ARRAY['7', 'open'].",
        );
    }
    // The first run may meet a cold cache. Ours goes first, so that this never flatters it.
    let (on, on_time) = run(&statement, c"on");
    let (off, off_time) = run(&statement, c"off");
    let milliseconds = |time: Duration| format!("{:.3}", time.as_secs_f64() * 1000.0);
    let speed_up = format!("{:.2}", off_time.as_secs_f64() / on_time.as_secs_f64().max(1e-9));
    let values = [
        (on == off).to_string(),
        off.rows.to_string(),
        on.rows.to_string(),
        milliseconds(off_time),
        milliseconds(on_time),
        speed_up,
    ];
    values.into_iter().map(Some).chain([(on != off).then(|| explain_difference(&statement).to_owned())]).collect()
}

fn explain_difference(statement: &Statement) -> &'static str {
    let lifted = QueryBlocks::of(statement.query)
        .and_then(|blocks| lift(blocks, &Templates::default(), Default::default()).ok());
    let facts = lifted.map_or(Facts::UNREPEATABLE, |lifted| lifted.plan.facts());
    if facts.any(Facts::VOLATILE) {
        "The query calls a volatile function, so two runs can differ."
    } else if facts.any(Facts::UNREPEATABLE) {
        "Unbroken ties could explain the difference: the query leaves the order of some rows open, under row_number, \
         DISTINCT ON, LIMIT or an aggregate. Add a unique column to each ORDER BY and verify again."
    } else {
        "Neither ties nor volatile functions explain the difference. Unless the query reads winnow's settings, this is a bug."
    }
}

/// A summary of an answer, whose size does not depend on the number of rows.
#[derive(Default, PartialEq)]
struct Digest {
    rows: u64,
    /// The sum of the rows' hashes, which does not depend on their order.
    content: u128,
    /// A hash of the sequence of the ORDER BY columns.
    order: u64,
}

#[repr(C)]
struct Receiver {
    base: DestReceiver,
    output_functions: Vec<Oid>,
    sort_columns: Vec<usize>,
    /// Emptied after each row.
    memory: MemoryContext,
    digest: Digest,
    /// Spent on the digest, and not on the query.
    overhead: Duration,
}

fn run(statement: &Statement, enabled: &CStr) -> (Digest, Duration) {
    let results = statement.query.results();
    let place_of = |key: &crate::pg::ffi::node::Node<pg_sys::SortGroupClause>| {
        results.iter().position(|t| t.ressortgroupref == key.tleSortGroupRef)
    };
    let output_function = |of_type: crate::pg::catalog::types::ValueType| {
        let (mut function, mut is_varlena) = (pg_sys::InvalidOid, false);
        // SAFETY: a catalog lookup of a valid type.
        unsafe { pg_sys::getTypeOutputInfo(of_type.oid, &raw mut function, &raw mut is_varlena) };
        function
    };
    let mut receiver = Receiver {
        base: DestReceiver {
            receiveSlot: Some(receive),
            rStartup: Some(start),
            rShutdown: Some(stop),
            rDestroy: Some(stop),
            mydest: pg_sys::CommandDest::DestNone,
        },
        output_functions: statement.query.result_types().into_iter().map(output_function).collect(),
        sort_columns: statement.query.sort_keys().iter().map_while(place_of).collect(),
        memory: new_context(c"winnow.verify row"),
        digest: Digest::default(),
        overhead: Duration::ZERO,
    };
    // SAFETY: both are put back below, or by the abort after an error. The receiver outlives the run.
    let elapsed = unsafe {
        // From 16 on, the setting behind this flag cannot be changed for the length of a call.
        let was_read_only = (&raw mut pg_sys::XactReadOnly).replace(true);
        let level = pg_sys::NewGUCNestLevel();
        settings::set_for_nest_level(c"winnow.enabled", enabled);
        settings::set_for_nest_level(c"winnow.rollout", c"1");
        let start = Instant::now();
        statement.run((&raw mut receiver).cast());
        let elapsed = start.elapsed();
        pg_sys::AtEOXact_GUC(true, level);
        pg_sys::XactReadOnly = was_read_only;
        pg_sys::MemoryContextDelete(receiver.memory);
        elapsed
    };
    (receiver.digest, elapsed.saturating_sub(receiver.overhead))
}

extern "C-unwind" fn start(_: *mut DestReceiver, _: c_int, _: TupleDesc) {}

extern "C-unwind" fn stop(_: *mut DestReceiver) {}

unsafe extern "C-unwind" fn receive(slot: *mut TupleTableSlot, receiver: *mut DestReceiver) -> bool {
    // SAFETY: the receiver is the one that `run` made, and the slot has one column for each of its output functions.
    // The texts are hashed before their context is emptied.
    boundary(|| unsafe {
        let (receiver, start) = (&mut *receiver.cast::<Receiver>(), Instant::now());
        pg_sys::slot_getallattrs(slot);
        let outer = (&raw mut pg_sys::CurrentMemoryContext).replace(receiver.memory);
        let text = |(column, &function): (usize, &Oid)| {
            let (value, is_null) = (*(*slot).tts_values.add(column), *(*slot).tts_isnull.add(column));
            (!is_null).then(|| CStr::from_ptr(protect(|| OidOutputFunctionCall(function, value))))
        };
        let row: Vec<_> = receiver.output_functions.iter().enumerate().map(text).collect();
        let sort_key: Vec<_> = receiver.sort_columns.iter().map(|&column| row.get(column)).collect();
        let digest = &mut receiver.digest;
        digest.rows += 1;
        digest.content = digest.content.wrapping_add(u128::from(hash(0, &row)) << 64 | u128::from(hash(1, &row)));
        digest.order = hash(digest.order, &sort_key);
        pg_sys::CurrentMemoryContext = outer;
        pg_sys::MemoryContextReset(receiver.memory);
        receiver.overhead += start.elapsed();
    });
    true
}

fn hash(seed: u64, value: &impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    (seed, value).hash(&mut hasher);
    hasher.finish()
}

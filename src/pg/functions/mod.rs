//! The SQL functions in the schema `winnow`. They avoid `#[pg_extern]`, which would change the errors that they pass
//! on.

mod explain;
mod rewrite;
mod statement;
mod statements;
pub mod status;
mod verify;

use pgrx::FromDatum;
use pgrx::pg_sys::{self, Datum, FunctionCallInfo, Pg_finfo_record};

use crate::pg::ffi::errors::boundary;
use crate::pg::ffi::node::{c_string, rust_string};

/// A result row, each value as its type's input function reads it.
type Row = Vec<Option<String>>;

macro_rules! sql_function {
    ($symbol:ident, $info:ident, |$call:ident| $body:expr) => {
        #[unsafe(no_mangle)]
        extern "C" fn $info() -> &'static Pg_finfo_record {
            &Pg_finfo_record { api_version: 1 }
        }

        #[unsafe(no_mangle)]
        unsafe extern "C-unwind" fn $symbol(call: FunctionCallInfo) -> Datum {
            let $call = Call(call);
            boundary(|| $body)
        }
    };
}

sql_function!(winnow_explain, pg_finfo_winnow_explain, |call| call.return_explanation(call.text(1), None));
sql_function!(winnow_explain_with_params, pg_finfo_winnow_explain_with_params, |call| {
    call.return_explanation(call.text(2), call.texts(1))
});
sql_function!(winnow_rewrite, pg_finfo_winnow_rewrite, |call| {
    call.return_text(&rewrite::rewrite(&call.text(0).unwrap_or_default()))
});
sql_function!(winnow_verify, pg_finfo_winnow_verify, |call| call.return_verdict(None));
sql_function!(winnow_verify_with_params, pg_finfo_winnow_verify_with_params, |call| call.return_verdict(call.texts(1)));
sql_function!(winnow_status, pg_finfo_winnow_status, |call| call.return_rows(status::status()));
sql_function!(winnow_statements, pg_finfo_winnow_statements, |call| call.return_rows(statements::rows()));
sql_function!(winnow_statements_reset, pg_finfo_winnow_statements_reset, |call| {
    let [user, database, query_id] = [0, 1, 2].map(|index| call.argument(index).map_or(0, Datum::value));
    statements::reset((user as u32).into(), (database as u32).into(), query_id as i64);
    Datum::from(0)
});

/// A call of a function that a script in `sql/` declares. Its methods trust the caller to know the arguments' types.
struct Call(FunctionCallInfo);

impl Call {
    /// `None` for NULL.
    fn argument(&self, index: usize) -> Option<Datum> {
        // SAFETY: the call is live, and has that many arguments.
        let argument = unsafe { (*self.0).args.as_slice((*self.0).nargs as usize) }.get(index)?;
        (!argument.isnull).then_some(argument.value)
    }

    fn text(&self, index: usize) -> Option<String> {
        // SAFETY: the argument is a text.
        unsafe { rust_string(pg_sys::text_to_cstring(self.argument(index)?.cast_mut_ptr())) }
    }

    fn texts(&self, index: usize) -> Option<Row> {
        // SAFETY: the argument is an array of text, whose elements are all read before it is freed.
        unsafe {
            let array = pgrx::Array::<Datum>::from_datum(self.argument(index)?, false)?;
            Some(array.iter().map(|value| rust_string(pg_sys::text_to_cstring(value?.cast_mut_ptr()))).collect())
        }
    }

    /// As from a strict function, a NULL query or format gives no rows.
    fn return_explanation(&self, format: Option<String>, values: Option<Row>) -> Datum {
        let lines = self.text(0).zip(format).map(|(sql, format)| explain::explain(&sql, &format, values.as_deref()));
        self.return_rows(lines.into_iter().flatten().map(|line| vec![Some(line)]))
    }

    fn return_verdict(&self, values: Option<Row>) -> Datum {
        self.return_rows(self.text(0).map(|sql| verify::verify(&sql, values.as_deref())))
    }

    fn return_text(&self, text: &str) -> Datum {
        // SAFETY: the argument is a C string.
        unsafe { pg_sys::cstring_to_text(c_string(text)) }.into()
    }

    fn return_rows(&self, rows: impl IntoIterator<Item = Row>) -> Datum {
        // SAFETY: InitMaterializedSRF raises an error unless the caller takes a set, and fills in the store and its row
        // type. Each row is padded to that type's width.
        unsafe {
            pg_sys::InitMaterializedSRF(self.0, pg_sys::MAT_SRF_USE_EXPECTED_DESC);
            let result = (*self.0).resultinfo.cast::<pg_sys::ReturnSetInfo>();
            let row_type = pg_sys::TupleDescGetAttInMetadata((*result).setDesc);
            for row in rows {
                let mut values: Vec<_> =
                    row.iter().map(|value| value.as_deref().map_or(std::ptr::null_mut(), c_string)).collect();
                values.resize((*(*result).setDesc).natts as usize, std::ptr::null_mut());
                pg_sys::tuplestore_puttuple(
                    (*result).setResult,
                    pg_sys::BuildTupleFromCStrings(row_type, values.as_mut_ptr()),
                );
            }
        }
        Datum::from(0)
    }
}

fn refuse(code: pgrx::PgSqlErrorCode, message: &str, hint: &str) -> ! {
    let report = pg_sys::panic::ErrorReport::new(code, message.to_owned(), "pg_winnow").set_hint(hint.to_owned());
    // Unlike a panic, this adds no Rust backtrace to the error.
    std::panic::resume_unwind(Box::new(report))
}

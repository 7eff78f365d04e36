//! The SQL functions in the schema `winnow`. They avoid `#[pg_extern]`, which would change the errors that they pass
//! on.

mod explain;
mod rewrite;
mod statement;
pub mod status;
mod verify;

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

sql_function!(winnow_explain, pg_finfo_winnow_explain, |call| {
    call.return_rows(explain::explain(&call.text(0), &call.text(1)).into_iter().map(|line| vec![Some(line)]))
});
sql_function!(winnow_rewrite, pg_finfo_winnow_rewrite, |call| call.return_text(&rewrite::rewrite(&call.text(0))));
sql_function!(winnow_verify, pg_finfo_winnow_verify, |call| call.return_rows([verify::verify(&call.text(0))]));
sql_function!(winnow_status, pg_finfo_winnow_status, |call| call.return_rows(status::status()));

/// A call of a strict function whose arguments are text, as `sql/install.sql` declares them all.
struct Call(FunctionCallInfo);

impl Call {
    fn text(&self, index: usize) -> String {
        // SAFETY: the call is live, and each of its arguments is a text that is not NULL.
        unsafe {
            let argument = (*self.0).args.as_slice((*self.0).nargs as usize).get(index);
            argument.and_then(|argument| rust_string(pg_sys::text_to_cstring(argument.value.cast_mut_ptr())))
        }
        .unwrap_or_default()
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

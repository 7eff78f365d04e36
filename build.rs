//! Sends every call of `CopyErrorData` in the library, pgrx's too, to `src/pg/ffi/error_copies.rs`.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-link-arg-cdylib=-Wl,--wrap=CopyErrorData");
}

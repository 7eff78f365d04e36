//! Tests pg_winnow from outside. `PG_CONFIG` names a server that has it installed; `make` stages one.

pub mod cases;
pub mod cluster;
pub mod fuzz;
pub mod mode;
pub mod plan;
pub mod regress;
pub mod regret;
pub mod session;
pub mod sqlsmith;

use std::path::{Path, PathBuf};

/// A path from the top of the repository.
pub fn project_path(path: &str) -> PathBuf {
    // Read at run time, because checkouts may share a target folder.
    let package = std::env::var("CARGO_MANIFEST_DIR").expect("cargo runs this program");
    Path::new(&package).join("..").join(path)
}

pub fn read(path: impl AsRef<Path>) -> String {
    let path = path.as_ref();
    std::fs::read_to_string(path).unwrap_or_else(|error| panic!("cannot read {}: {error}", path.display()))
}

/// The name and the text of each `.sql` file in one of the project's folders, in order of name.
pub fn sql_files(folder: &str) -> Vec<(String, String)> {
    let entries = std::fs::read_dir(project_path(folder)).unwrap_or_else(|error| panic!("{folder}: {error}"));
    let mut files: Vec<_> = entries
        .map(|entry| entry.expect("a readable folder").path())
        .filter_map(|path| Some((path.file_name()?.to_str()?.strip_suffix(".sql")?.to_owned(), read(&path))))
        .collect();
    files.sort();
    files
}

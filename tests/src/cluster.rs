//! Throwaway clusters on private Unix sockets.

use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use crate::project_path;
use crate::session::{FALLBACK, Session};

/// `pgrx-config/with-cluster` keeps the cluster until its input closes, so it goes away however this process ends.
pub struct Cluster {
    keeper: Child,
    /// The folder with the socket, the log and `data`.
    pub host: String,
}

impl Cluster {
    /// Each setting is `NAME=VALUE`, and overrides `pgrx-config/server.conf`.
    pub fn start(settings: &[&str]) -> Self {
        Self::keep(settings.iter().flat_map(|setting| ["-c", setting]))
    }

    pub fn start_standby(&self) -> Self {
        Self::keep(["--standby-of", &self.host])
    }

    fn keep<'a>(options: impl IntoIterator<Item = &'a str>) -> Self {
        let mut keeper = Command::new(project_path("pgrx-config/with-cluster"))
            .args(options)
            .args(["sh", "-c", "echo \"$PGHOST\"; cat"])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .expect("with-cluster runs");
        let host = BufReader::new(keeper.stdout.take().expect("a pipe")).lines().next();
        Self { keeper, host: host.and_then(Result::ok).expect("the cluster starts") }
    }

    /// Waits out crash recovery, so that one crash fails one check only.
    pub fn connect(&self, database: &str) -> Session {
        wait_for("a connection", || Session::connect(&self.host, database).ok())
    }

    /// A new database without the extension.
    pub fn create_plain_database(&self, name: &str) -> Session {
        self.connect("postgres").run(&format!("CREATE DATABASE \"{name}\""));
        self.connect(name)
    }

    /// A new database with the extension. `setup` runs with it switched off.
    pub fn create_database(&self, name: &str, setup: &str) -> Session {
        let mut session = self.create_plain_database(name);
        session.run("CREATE EXTENSION pg_winnow; SET winnow.enabled = off");
        session.run(setup);
        session.run("RESET winnow.enabled");
        session
    }

    /// A new database with the extension and the data of `bench/workload`, whose largest tables have `rows` rows.
    pub fn create_workload(&self, name: &str, rows: usize) -> Session {
        let session = self.create_database(name, "");
        let mut psql = self.client("psql", name);
        output_of(psql.args(["-Xq", "-v", &format!("rows={rows}"), "-f"]).arg(project_path("bench/workload/data.sql")));
        session
    }

    /// One of the server's client programs, or the one at an absolute path, aimed at this cluster.
    pub fn client(&self, program: &str, database: &str) -> Command {
        let mut command = Command::new(PathBuf::from(pg_config("--bindir")).join(program));
        command.envs([("PGHOST", &*self.host), ("PGPORT", "5432"), ("PGUSER", "postgres"), ("PGDATABASE", database)]);
        command.env_remove("PGHOSTADDR").env_remove("PGSERVICE").env_remove("PGOPTIONS");
        command
    }

    pub fn log(&self) -> String {
        let log = std::fs::read(format!("{}/log", self.host)).expect("the log is readable");
        String::from_utf8_lossy(&log).into_owned()
    }

    /// Prints what the log says of crashes, failed assertions, panics and fallbacks, and tells whether there were none.
    #[must_use]
    pub fn report_crashes(&self) -> bool {
        let signs =
            ["was terminated by signal", "Failed process was running", "TRAP:", "PANIC:", "panicked at", FALLBACK];
        let log = self.log().replace("\n\t", " ");
        let lines = log.lines().filter(|line| signs.iter().any(|sign| line.contains(sign)));
        lines.take(12).inspect(|line| println!("{line}")).count() == 0
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        // Waiting closes its input first.
        let _ = self.keeper.wait();
    }
}

pub fn pg_config(option: &str) -> String {
    let program = std::env::var("PG_CONFIG").unwrap_or_else(|_| "pg_config".into());
    output_of(Command::new(program).arg(option)).trim().to_owned()
}

/// Builds a library that the server can load from one C file.
pub fn compile_module(source: &Path, library: &Path) {
    let mut compiler = Command::new("cc");
    compiler.args(["-shared", "-fPIC", "-D_GNU_SOURCE", "-I", &pg_config("--includedir-server")]);
    output_of(compiler.args(pg_config("--cppflags").split_whitespace()).arg(source).arg("-o").arg(library));
}

/// The standard output of a command that must succeed.
pub fn output_of(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).into_owned()
}

/// Polls until `attempt` gives a value. The limit only keeps a broken test from hanging.
#[track_caller]
pub fn wait_for<T>(what: &str, mut attempt: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + Duration::from_secs(120);
    loop {
        if let Some(value) = attempt() {
            return value;
        }
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

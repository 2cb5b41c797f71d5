//! Runs the real binary, each test in a folder of its own.

mod commands;
mod docs;

use std::path::Path;
use std::process::{Command, Output};

use tempfile::TempDir;

struct Folder(TempDir);

impl Folder {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        std::fs::write(self.0.path().join(name), content).unwrap();
    }

    /// Runs a bash script that has `frazil` on its path, and none of the caller's settings.
    fn try_run(&self, script: &str) -> Output {
        let programs = Path::new(env!("CARGO_BIN_EXE_frazil")).parent().unwrap();
        let path = format!("{}:{}", programs.display(), std::env::var("PATH").unwrap());
        let mut bash = Command::new("bash");
        bash.args(["-e", "-o", "pipefail", "-c", script]).current_dir(self.0.path());
        bash.env_clear().env("PATH", path).env("AWS_EC2_METADATA_DISABLED", "true");
        bash.output().unwrap()
    }

    #[track_caller]
    fn run(&self, script: &str) -> String {
        let output = self.try_run(script);
        assert!(output.status.success(), "{script}\n{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    /// Expects exit status 1, and `reason` on stderr.
    #[track_caller]
    fn fails(&self, script: &str, reason: &str) {
        let output = self.try_run(script);
        let complaint = String::from_utf8_lossy(&output.stderr);
        assert_eq!(output.status.code(), Some(1), "{script}\n{complaint}");
        assert!(complaint.contains(reason), "{script}\n{complaint}");
    }

    /// Checks the arguments of each `frazil` command in a script, and runs none.
    #[track_caller]
    fn check_arguments(&self, script: &str) {
        self.run(&format!("frazil() {{ command frazil \"$@\" --help; }}\n{script}"));
    }
}

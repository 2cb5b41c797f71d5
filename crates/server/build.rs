//! Embeds every file under `console/`, so that the binary serves the console by itself.

use std::error::Error;
use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=console");
    let root = Path::new(&env::var("CARGO_MANIFEST_DIR")?).join("console");
    let mut files = files_under(&root)?;
    files.sort();
    let mut table = String::from("&[\n");
    for file in files {
        let url_path = file.strip_prefix(&root)?.to_string_lossy().replace('\\', "/");
        // No absolute path: checkouts that share a target folder share this output too.
        let source = format!(r#"concat!(env!("CARGO_MANIFEST_DIR"), "/console/", {url_path:?})"#);
        writeln!(table, "    ({url_path:?}, include_bytes!({source})),")?;
    }
    table.push(']');
    Ok(fs::write(Path::new(&env::var("OUT_DIR")?).join("console_files.rs"), table)?)
}

fn files_under(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        if path.is_dir() {
            files.extend(files_under(&path)?);
        } else if path.extension().is_none_or(|extension| extension != "md") {
            files.push(path);
        }
    }
    Ok(files)
}

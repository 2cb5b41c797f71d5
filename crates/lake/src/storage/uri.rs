//! Locations as Iceberg engines write them.
//!
//! A location is never percent-encoded: PyIceberg, DuckDB and Spark all take its path literally.

use std::path::{Component, Path, PathBuf};

use frazil_base::{Context, Error, Result};
use sha2::{Digest, Sha256};

use crate::registry::INTERNAL_FOLDER;

const LONGEST_PLAIN_SEGMENT: usize = 100;

/// The path of `file:///a`, of Spark's `file:/a`, or of a bare `/a`.
pub(crate) fn local_path(uri: &str) -> Option<&Path> {
    let path = uri.strip_prefix("file://").or_else(|| uri.strip_prefix("file:")).unwrap_or(uri);
    path.starts_with('/').then(|| Path::new(path))
}

/// The bucket and key of `s3://bucket/key`, or of Hadoop's spellings of it.
pub(super) fn bucket_and_key(uri: &str) -> Option<(&str, &str)> {
    let rest = ["s3://", "s3a://", "s3n://"].iter().find_map(|scheme| uri.strip_prefix(scheme))?;
    Some(rest.split_once('/').unwrap_or((rest, ""))).filter(|(bucket, _)| !bucket.is_empty())
}

/// One spelling for each object. Compare these before judging a listed file unreferenced, since
/// engines spell the same location differently.
pub fn canonical_uri(uri: &str) -> String {
    match (local_path(uri), bucket_and_key(uri)) {
        (Some(path), _) => format!("file://{}", path.components().collect::<PathBuf>().display()),
        (_, Some((bucket, key))) => format!("s3://{bucket}/{key}"),
        _ => uri.to_owned(),
    }
}

/// A folder or file name for any text. Different names never share one, even on a file system
/// that ignores case. Names of lower-case letters, digits, `_` and `-` stay as they are.
pub fn path_segment(name: &str) -> String {
    let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '_' || c == '-';
    let fits = (1..=LONGEST_PLAIN_SEGMENT).contains(&name.len());
    if fits && name != INTERNAL_FOLDER && name.chars().all(is_plain) {
        return name.to_owned();
    }
    let lower = name.chars().take(40).map(|c| c.to_ascii_lowercase());
    let hint: String = lower.map(|c| if is_plain(c) { c } else { '_' }).collect();
    let digest = format!("{:x}", Sha256::digest(name));
    // No plain name has a dot.
    format!("{hint:_<1}.{digest:.16}")
}

/// The URI of a lake or warehouse, from what a user typed.
pub(crate) fn root_uri(location: &str) -> Result<String> {
    if let Some((bucket, prefix)) = bucket_and_key(location) {
        return Ok(format!("s3://{bucket}/{prefix}").trim_end_matches('/').to_owned());
    }
    let path = local_path(location).unwrap_or(Path::new(location));
    if location.is_empty() || (path.is_relative() && location.contains("://")) {
        return Err(Error::invalid(format_args!(
            "'{location}' is not a place for a lake. Give a folder or s3://bucket/prefix."
        )));
    }
    let path = real_path(path).or_invalid(format_args!("cannot use the folder {location}"))?;
    if path.is_file() {
        return Err(Error::invalid(format_args!("{location} is a file. A lake is a folder.")));
    }
    match path.to_str() {
        // In a `file:` URI, other engines would take these for a query or a fragment.
        Some(path) if path.contains(['?', '#']) => Ok(path.to_owned()),
        Some(path) => Ok(format!("file://{path}")),
        None => Err(Error::invalid(format_args!("the path of {location} is not UTF-8"))),
    }
}

/// Resolves links and `..`, so that a folder has one name however it is reached. It need not exist.
fn real_path(path: &Path) -> std::io::Result<PathBuf> {
    let mut real = PathBuf::new();
    for component in std::path::absolute(path)?.components() {
        if component == Component::ParentDir {
            real.pop();
        } else {
            real.push(component);
            real = real.canonicalize().unwrap_or(real);
        }
    }
    Ok(real)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn every_spelling_of_a_location_has_one_canonical_form() {
        for uri in ["file:///a b/c%20", "file:/a b/c%20", "/a b//c%20"] {
            assert_eq!(canonical_uri(uri), "file:///a b/c%20");
        }
        assert_eq!(canonical_uri("s3a://bucket/k"), "s3://bucket/k");
    }

    #[test]
    fn awkward_names_get_distinct_safe_segments() {
        let long = "x".repeat(300);
        let names = ["orders", "Orders", "..", ".", "", "a/b", "a_b", "é", "_frazil", &long];
        let segments: BTreeSet<_> = names.map(|name| path_segment(name).to_lowercase()).into();
        assert_eq!(segments.len(), names.len());
        assert!(segments.contains("orders") && !segments.contains("_frazil"));
        for segment in segments {
            assert!(segment.len() <= 100 && !segment.starts_with('.') && !segment.contains('/'));
        }
    }

    #[test]
    fn a_root_has_one_name_and_other_schemes_are_refused() {
        let folder = tempfile::tempdir().unwrap();
        let base = folder.path().canonicalize().unwrap().display().to_string();
        let root = root_uri(&format!("{base}/new/../my lake/")).unwrap();
        assert_eq!(root, format!("file://{base}/my lake"));
        assert_eq!(root_uri(&root).unwrap(), root);
        assert_eq!(root_uri("s3://bucket/").unwrap(), "s3://bucket");
        for location in ["gs://bucket", "s3://", ""] {
            assert!(root_uri(location).is_err(), "{location}");
        }
    }
}

//! `COPY … TO`. The file appears whole, or not at all.

use std::io::{BufWriter, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use frazil_base::{Context, Error, Result};
use frazil_compact::count;
use frazil_definitions::ScriptResult;
use frazil_definitions::syntax::{Placed, WrittenOption};
use frazil_query::Rows;
use frazil_query::output::{Format, RowWriter};
use futures::TryStreamExt;
use parquet::arrow::ArrowWriter;
use parquet::basic::Compression;
use parquet::file::properties::WriterProperties;

const CANNOT_WRITE: &str = "cannot write it";

/// `None` is Parquet.
pub(crate) fn format_of(
    path: &Placed<String>,
    options: &[WrittenOption],
) -> ScriptResult<Option<Format>> {
    let mut name =
        Path::new(&path.value).extension().unwrap_or_default().to_string_lossy().into_owned();
    for option in options {
        match option.name.eq_ignore_ascii_case("format") {
            true => name.clone_from(&option.value),
            false => return Err(option.place.invalid("COPY has only the option 'format'.")),
        }
    }
    match (name.to_lowercase().as_str(), name.parse()) {
        _ if path.value.contains("://") => Err(path.place.invalid("COPY writes to this machine's files only.")),
        ("parquet", _) => Ok(None),
        (_, Ok(format)) if format != Format::Table => Ok(Some(format)),
        _ => Err(path.place.invalid(
            "end the file's name in .parquet, .csv or .jsonl, or add WITH (format = '…') with one of \
             those or raw-csv.",
        )),
    }
}

pub(crate) async fn copy(rows: Rows, path: &str, format: Option<Format>) -> Result<String> {
    let written = async {
        let folder = Path::new(path).parent().filter(|it| !it.as_os_str().is_empty());
        let mut builder = tempfile::Builder::new();
        let file = builder
            .permissions(PermissionsExt::from_mode(0o666))
            .tempfile_in(folder.unwrap_or(Path::new(".")));
        let mut file =
            file.map_err(|it| std::io::Error::from(it.kind())).or_invalid(CANNOT_WRITE)?;
        let count = write(rows, format, BufWriter::new(&mut file)).await?;
        file.persist(path).map_err(|it| it.error).or_invalid(CANNOT_WRITE).map(|_| count)
    };
    let rows = written.await.map_err(|error: Error| error.during(path))?;
    Ok(format!("{path}: wrote {}", count(rows, "row")))
}

async fn write(mut rows: Rows, format: Option<Format>, out: impl Write + Send) -> Result<u64> {
    let (schema, mut count) = (rows.schema().clone(), 0);
    let Some(format) = format else {
        let properties =
            WriterProperties::builder().set_compression(Compression::ZSTD(Default::default()));
        let mut writer =
            ArrowWriter::try_new(out, schema, Some(properties.build())).or_invalid(CANNOT_WRITE)?;
        while let Some(batch) = rows.try_next().await? {
            count += batch.num_rows() as u64;
            writer.write(&batch).or_invalid(CANNOT_WRITE)?;
        }
        return writer
            .into_inner()
            .or_invalid(CANNOT_WRITE)?
            .flush()
            .or_invalid(CANNOT_WRITE)
            .map(|()| count);
    };
    let mut writer = RowWriter::new(format, &schema, out);
    while let Some(batch) = rows.try_next().await? {
        count += batch.num_rows() as u64;
        writer.write(&batch)?;
    }
    writer.finish().map(|_| count)
}

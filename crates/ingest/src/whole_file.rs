//! Reads all of a small CSV or JSON file as typed rows, or none of it.

use std::fs::File;
use std::path::Path;

use arrow::array::RecordBatch;
use arrow::datatypes::Field;
use frazil_base::{Context, Error, Result};
use frazil_formats::{Decoder, FormatSettings, SourceSpec, files};

use crate::chunk::size_of_record;

const MOST_BYTES: usize = 256 << 20;

/// With no `columns`, it has those of the file.
pub fn read_whole_file(path: &Path, columns: Vec<Field>) -> Result<RecordBatch> {
    let open = || File::open(path).or_invalid("cannot open it");
    let mut reader = match files::is_csv(&path.to_string_lossy()) {
        true => files::open_csv(open, &columns, Default::default())?,
        false => files::open_json(open()?)?,
    };
    if let Some(column) = columns.iter().find(|it| reader.lacks(it.name())) {
        return Err(Error::invalid(format_args!(
            "it has no heading for the column {}. Add that to the file, or do not declare it.",
            column.name()
        )));
    }
    let (mut records, mut bytes) = (Vec::new(), 0);
    for record in reader.by_ref() {
        records.push(record?);
        bytes += records.last().map_or(0, size_of_record);
        if bytes > MOST_BYTES {
            return Err(Error::invalid("its rows are over 256 MB. Load it through a pipeline."));
        }
    }
    if let Some(line) = reader.unfinished_line() {
        return Err(Error::invalid(format_args!("line {line} is cut off.")));
    }
    let settings = FormatSettings::from_options(&[("format".to_owned(), "json".to_owned())].into());
    let (primary_key, upsert, excluded, topic, is_one_of_many) = Default::default();
    let settings = settings.map_err(Error::internal)?;
    let decoder = Decoder::new(SourceSpec {
        settings,
        columns,
        primary_key,
        upsert,
        excluded,
        topic,
        is_one_of_many,
    })?;
    let declared = decoder.declared_shape();
    let decoded =
        decoder.decode(&decoder.survey(&declared, &records)?.unwrap_or(declared), &records)?;
    match decoded.rejected.first() {
        Some((index, reason)) => Err(Error::invalid(format_args!("row {}: {reason}", index + 1))),
        None if decoded.rows.num_columns() == 0 => {
            Err(Error::invalid("it has no rows to show its columns. Declare them."))
        }
        None => Ok(decoded.rows),
    }
}

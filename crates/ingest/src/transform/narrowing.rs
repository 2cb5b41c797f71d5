//! DataFusion plans in the square of the number of columns. So a wide source shows it one column for
//! each run of those that the query does not name, and the rest of the run goes where that one went.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{BooleanArray, RecordBatch};
use arrow::compute::filter_record_batch;
use arrow::datatypes::{Schema, SchemaRef};
use arrow::error::ArrowError;

const FEW_COLUMNS: usize = 200;

pub(super) struct Narrowing {
    /// The first column of each run.
    pub schema: SchemaRef,
    pub runs: Vec<Range<usize>>,
}

impl Narrowing {
    pub fn of(input: &Schema, query: &str) -> Option<Self> {
        if input.fields().len() <= FEW_COLUMNS {
            return None;
        }
        let words = |text: &str| -> BTreeSet<_> {
            let words = text.split(|it: char| !it.is_alphanumeric() && it != '_');
            words.filter(|word| !word.is_empty()).map(str::to_lowercase).collect()
        };
        let (written, mut runs) = (words(query), Vec::<Range<usize>>::new());
        let mut last_is_named = true;
        for (index, field) in input.fields().iter().enumerate() {
            let is_named = words(field.name()).is_subset(&written);
            match runs.last_mut().filter(|_| !is_named && !last_is_named) {
                Some(run) => run.end += 1,
                None => runs.push(index..index + 1),
            }
            last_is_named = is_named;
        }
        let firsts = Vec::from_iter(runs.iter().map(|run| input.fields()[run.start].clone()));
        Some(Self { schema: Arc::new(Schema::new(firsts)), runs })
    }

    pub fn narrow(&self, input: &RecordBatch) -> Result<RecordBatch, ArrowError> {
        input.project(&Vec::from_iter(self.runs.iter().map(|run| run.start)))
    }
}

/// The query's `result`, with each column that stands for a run of `input` replaced by that run.
pub(super) fn widen(
    result: &RecordBatch,
    runs: &[Option<Range<usize>>],
    input: &RecordBatch,
    input_rows: &[u32],
) -> Result<RecordBatch, ArrowError> {
    let mut passed = vec![false; input.num_rows()];
    input_rows.iter().for_each(|row| passed[*row as usize] = true);
    let input = filter_record_batch(input, &BooleanArray::from(passed))?;
    let columns = runs.iter().enumerate().flat_map(|(index, run)| {
        let (batch, places) = run.clone().map_or((result, index..index + 1), |run| (&input, run));
        places.map(move |at| (batch.schema_ref().fields()[at].clone(), batch.column(at).clone()))
    });
    let (fields, columns): (Vec<_>, _) = columns.unzip();
    RecordBatch::try_new(Arc::new(Schema::new(fields)), columns)
}

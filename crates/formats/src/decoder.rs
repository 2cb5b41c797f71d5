//! The entry point: one `Decoder` reads one source.

use arrow::array::RecordBatch;
use arrow::datatypes::Fields;
use frazil_base::Result;

use crate::opener::{Opener, Schemas};
use crate::rules::{Rules, SourceSpec};
use crate::settings::Tool;
use crate::{Decoded, Record, Shape, TypedRows, evolve, observe, redact, rows, schema};

/// For each batch call `fetch_schemas`, then `widen`, then `decode`. Call `survey` in place of
/// `widen` for the first batch, and for one that `decode` cannot take whole.
pub struct Decoder {
    rules: Rules,
    schemas: Schemas,
}

impl Decoder {
    /// Reads `schema_file`, if there is one, and contacts nothing.
    pub fn new(spec: SourceSpec) -> Result<Self> {
        let schemas = Schemas::new(&spec.settings, spec.topic.as_deref())?;
        Ok(Self { rules: Rules::new(spec)?, schemas })
    }

    /// For the rows of a Parquet file. New columns get these types.
    pub fn for_rows_of(mut self, columns: &Fields) -> Self {
        self.rules.stated = Some(schema::arrow::writer_type(columns).into());
        self
    }

    pub fn reads_debezium(&self) -> bool {
        self.rules.settings.tool == Some(Tool::Debezium)
    }

    pub fn declared_shape(&self) -> Shape {
        evolve::with_declared(&self.rules, &Shape::default())
    }

    /// Gets the schemas that these records name from the registry. An outage is an error.
    pub async fn fetch_schemas(&self, records: &[Record]) -> Result<()> {
        self.schemas.fetch(records, self.rules.is_keyed).await
    }

    /// The shape that these records need, or `None` if `known` serves. Declared columns override
    /// `known`. A change that Iceberg cannot follow is an error of kind `NeedsRepair`.
    pub fn widen(&self, known: &Shape, records: &[Record]) -> Result<Option<Shape>> {
        let shape = evolve::widen(&self.rules, &self.schemas, known, records)?;
        Ok((shape != *known).then_some(shape))
    }

    /// Like `widen`, and also learns what the records show of their source. It reads them all.
    pub fn survey(&self, known: &Shape, records: &[Record]) -> Result<Option<Shape>> {
        let Self { rules, schemas } = self;
        let mut shape = evolve::with_declared(rules, known);
        // What a value proves may depend on its column, which the first round may only add.
        for _ in 0..2 {
            let observed = observe::observe(rules, schemas, &shape, records)?;
            let widened = evolve::widen(rules, schemas, &observed, records)?;
            let is_settled = widened == observed;
            shape = widened;
            if is_settled {
                break;
            }
        }
        Ok((shape != *known).then_some(shape))
    }

    /// A record's own fault is reported in the result. An error means that the run must stop.
    pub fn decode(&self, shape: &Shape, records: &[Record]) -> Result<Decoded> {
        rows::decode(&self.rules, &self.schemas, shape, records)
    }

    /// Takes typed rows into the shape as they are. `None` if they must all be decoded from JSON.
    pub fn take_rows(&self, shape: &Shape, rows: &RecordBatch) -> Option<TypedRows> {
        TypedRows::of(&self.rules, shape, rows)
    }

    /// The record without its excluded columns. It decodes to the same rows.
    pub fn redact(&self, record: &Record) -> Record {
        if self.rules.excluded.is_empty() {
            return record.clone();
        }
        redact::redact(&self.rules, &mut Opener::new(&self.rules, &self.schemas), record)
    }
}

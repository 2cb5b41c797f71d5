//! A file between its upload and its commit.

use frazil_base::{Context, Error, Result};
use iceberg::spec::{DataFile, FormatVersion, read_data_files_from_avro, write_data_files_to_avro};
use serde::{Deserialize, Serialize};

use crate::Table;
use crate::partition_values::with_avro_names;

/// A data or delete file that is in storage and not yet committed.
#[derive(Clone, Debug)]
pub struct NewFile {
    pub file: DataFile,
    pub(crate) spec_id: i32,
    pub(crate) schema_id: i32,
    /// Taken before the upload, so that cleanup can never have seen the file earlier.
    pub(crate) written_ms: i64,
    /// Of the table's position when it was written, which a barrier or a rollback changes.
    pub(crate) resumed_at: i64,
}

/// A [`NewFile`] in a form that another process can commit.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PortableFile {
    spec_id: i32,
    schema_id: i32,
    written_ms: i64,
    #[serde(default)]
    resumed_at: i64,
    /// Iceberg's own Avro encoding of a data file, in base64.
    avro: String,
}

impl NewFile {
    pub fn to_portable(&self, table: &Table) -> Result<PortableFile> {
        let (_, partition_type) = table.layout(self.schema_id, self.spec_id)?;
        let mut avro = Vec::new();
        write_data_files_to_avro(
            &mut avro,
            [self.file.clone()],
            &partition_type,
            FormatVersion::V2,
        )
        .or_internal("cannot describe a file")?;
        let Self { spec_id, schema_id, written_ms, resumed_at, .. } = *self;
        let avro = base64_simd::STANDARD.encode_to_string(avro);
        Ok(PortableFile { spec_id, schema_id, written_ms, resumed_at, avro })
    }

    pub fn from_portable(portable: &PortableFile, table: &Table) -> Result<Self> {
        const DAMAGED: &str = "a file's description is damaged";
        let PortableFile { spec_id, schema_id, written_ms, resumed_at, .. } = *portable;
        let (schema, partition_type) = table.layout(schema_id, spec_id)?;
        let avro = base64_simd::STANDARD.decode_to_vec(&portable.avro);
        let avro = avro.map_err(|_| Error::internal(DAMAGED))?;
        let version = FormatVersion::V2;
        let files =
            read_data_files_from_avro(&mut &*avro, schema, spec_id, &partition_type, version);
        let file = files.or_internal(DAMAGED)?.pop().ok_or_else(|| Error::internal(DAMAGED))?;
        Ok(Self { file, spec_id, schema_id, written_ms, resumed_at })
    }
}

impl Table {
    /// Uploads what `file` describes.
    pub(super) async fn put_file(
        &self,
        file: DataFile,
        spec_id: i32,
        content: Vec<u8>,
    ) -> Result<NewFile> {
        let (schema_id, resumed_at) = (self.schema().schema_id(), self.position().resumed_at);
        let written_ms = self.env().now_ms();
        self.storage().put(file.file_path(), content.into()).await?;
        Ok(NewFile { file, spec_id, schema_id, written_ms, resumed_at })
    }

    fn layout(
        &self,
        schema_id: i32,
        spec_id: i32,
    ) -> Result<(&iceberg::spec::Schema, iceberg::spec::StructType)> {
        let metadata = self.metadata();
        let layout = metadata.schema_by_id(schema_id).zip(metadata.partition_spec_by_id(spec_id));
        let (schema, spec) =
            layout.ok_or_else(|| Error::not_found("a file's schema is unknown"))?;
        let partition_type = with_avro_names(spec)?.partition_type(schema);
        Ok((schema, partition_type.or_internal("a file's partitioning")?))
    }
}

//! Large objects go up in parts: several at once, and a failure repeats only one.

use aws_sdk_s3::Client;
use aws_sdk_s3::types::{ChecksumAlgorithm, CompletedMultipartUpload, CompletedPart};
use bytes::Bytes;
use frazil_base::Result;
use futures::{StreamExt, TryStreamExt};

use super::client::{Object, failure};

pub(super) const PART_BYTES: usize = 8 << 20;
const PARTS_AT_ONCE: usize = 4;

pub(super) async fn upload(client: &Client, object: Object<'_>, content: Bytes) -> Result<()> {
    let Object { uri, bucket, key } = object;
    // Where the client adds a checksum to each part, S3 must be told beforehand to expect it.
    let adds_checksums = client.config().request_checksum_calculation()
        != Some(&aws_sdk_s3::config::RequestChecksumCalculation::WhenRequired);
    let start = client.create_multipart_upload().bucket(bucket).key(key);
    let start = start.set_checksum_algorithm(adds_checksums.then_some(ChecksumAlgorithm::Crc32));
    let started = start.send().await.map_err(|error| failure("write", uri, error))?;
    let upload_id = started.upload_id().unwrap_or_default();

    let outcome = send_parts(client, object, upload_id, content).await;
    if outcome.is_err() {
        let abort = client.abort_multipart_upload().bucket(bucket).key(key).upload_id(upload_id);
        if let Err(error) = abort.send().await {
            tracing::warn!("{}", failure("abort the upload of", uri, error));
        }
    }
    outcome
}

async fn send_parts(
    client: &Client,
    object: Object<'_>,
    upload_id: &str,
    content: Bytes,
) -> Result<()> {
    let Object { uri, bucket, key } = object;
    let send_part = |(start, number): (usize, i32)| {
        let body = content.slice(start..content.len().min(start + PART_BYTES));
        let request = client.upload_part().bucket(bucket).key(key).upload_id(upload_id);
        async move {
            let sent = request.part_number(number).body(body.into()).send().await;
            let sent = sent.map_err(|error| failure("write", uri, error))?;
            let part = CompletedPart::builder().part_number(number).set_e_tag(sent.e_tag);
            Result::<_>::Ok(part.set_checksum_crc32(sent.checksum_crc32).build())
        }
    };
    let parts = futures::stream::iter((0..content.len()).step_by(PART_BYTES).zip(1..));
    let parts = parts.map(send_part).buffered(PARTS_AT_ONCE).try_collect().await?;
    let parts = CompletedMultipartUpload::builder().set_parts(Some(parts)).build();
    let complete = client.complete_multipart_upload().bucket(bucket).key(key).upload_id(upload_id);
    complete.multipart_upload(parts).send().await.map_err(|error| failure("write", uri, error))?;
    Ok(())
}

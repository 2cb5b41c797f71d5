//! `hmac`, with a key in the query or with a pipeline's secret one.

use std::fmt;
use std::sync::{Arc, OnceLock};

use arrow::array::{AsArray, BinaryArray, StringArray};
use arrow::datatypes::DataType::{Binary, LargeBinary, Utf8};
use datafusion::common::{Result, exec_datafusion_err, exec_err};
use datafusion::logical_expr::ScalarUDF;
use datafusion::prelude::SessionContext;
use frazil_base::Error;
use hmac::digest::KeyInit;
use hmac::{Hmac, Mac};
use sha2::{Sha224, Sha256, Sha384, Sha512};

use super::kernels::function;
use crate::error::external;

/// What `hmac(value)` is called once it is parsed.
pub const KEYED_HASH: &str = "hmac_with_pipeline_key";

fn signed<M: Mac + KeyInit>(value: &[u8], key: &[u8]) -> Result<Vec<u8>> {
    let mac = <M as Mac>::new_from_slice(key).map_err(|it| exec_datafusion_err!("{it}"))?;
    Ok(mac.chain_update(value).finalize().into_bytes().to_vec())
}

/// `hmac(value, key, algorithm)`, which gives bytes.
pub(super) fn hmac() -> Arc<ScalarUDF> {
    function("hmac", [LargeBinary, LargeBinary, Utf8], Binary, |[values, keys, algorithms]| {
        let pairs = values.as_binary::<i64>().iter().zip(keys.as_binary::<i64>());
        let hashes = pairs.zip(algorithms.as_string::<i32>()).map(|row| {
            let ((Some(value), Some(key)), Some(algorithm)) = row else { return Ok(None) };
            match algorithm {
                "sha224" => signed::<Hmac<Sha224>>(value, key).map(Some),
                "sha256" => signed::<Hmac<Sha256>>(value, key).map(Some),
                "sha384" => signed::<Hmac<Sha384>>(value, key).map(Some),
                "sha512" => signed::<Hmac<Sha512>>(value, key).map(Some),
                _ => exec_err!("hmac takes 'sha224', 'sha256', 'sha384' or 'sha512'"),
            }
        });
        Ok(Arc::new(hashes.collect::<Result<BinaryArray>>()?))
    })
}

/// A query can be planned before its key is fetched. No plan or message shows it.
#[derive(Clone, Default)]
pub struct HashKey(Arc<OnceLock<String>>);

impl HashKey {
    pub fn is_set(&self) -> bool {
        self.0.get().is_some()
    }

    pub fn set(&self, key: String) {
        self.0.get_or_init(|| key);
    }

    /// Gives the context `hmac(text)`: SHA-256, in hexadecimal.
    pub fn register(&self, context: &SessionContext) {
        let key = self.clone();
        let hash = function(KEYED_HASH, [Utf8], Utf8, move |[values]| {
            let hash = |value: &str| match key.0.get() {
                Some(key) => {
                    signed::<Hmac<Sha256>>(value.as_bytes(), key.as_bytes()).map(hex::encode)
                }
                None => Err(external(Error::internal("the key of hmac has not been fetched"))),
            };
            let hashes = values.as_string::<i32>().iter().map(|it| it.map(hash).transpose());
            Ok(Arc::new(hashes.collect::<Result<StringArray>>()?))
        });
        context.register_udf(Arc::unwrap_or_clone(hash));
    }
}

impl fmt::Debug for HashKey {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("<secret>")
    }
}

//! The router of `frazil serve`, behind a function URL.

use frazil_base::Secret;
use frazil_lambda::{Fatal, Function};
use frazil_server::{Access, LakeAddress, Limits, is_worker, router, work};

fn main() -> Result<(), Fatal> {
    if is_worker() {
        Function::start_logging();
        return Ok(work()?);
    }
    Function::run(async |function| {
        let access = Access::behind_gateway(Function::setting("FRAZIL_TOKEN").map(Secret::new));
        let catalog = Function::setting("FRAZIL_CATALOG");
        let address =
            Function::setting("FRAZIL_LAKE").map(|location| LakeAddress { location, catalog });
        let memory_bytes = Function::memory_bytes();
        let total_memory_bytes = memory_bytes / 2 * 3;
        let limits = Limits { memory_bytes, total_memory_bytes, ..Limits::default() };
        lambda_http::run(router(function.lake().clone(), address, access, limits)).await
    })
}

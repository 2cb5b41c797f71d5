//! The router of `frazil serve`, behind a function URL.

use frazil_base::Secret;
use frazil_lambda::{Fatal, Function};
use frazil_server::{Access, Limits, router};

fn main() -> Result<(), Fatal> {
    Function::run(async |function| {
        let access = Access::behind_gateway(Function::setting("FRAZIL_TOKEN").map(Secret::new));
        let limits = Limits { memory_bytes: Function::memory_bytes(), ..Limits::default() };
        lambda_http::run(router(function.lake().clone(), access, limits)).await
    })
}

//! Takes a bounded number of connections, so that clients cannot use up the pipelines' descriptors.

use std::pin::pin;
use std::time::Duration;

use axum::Router;
use axum::serve::Listener;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

const MAX_CONNECTIONS: usize = 256;
/// Longer than load balancers keep an idle connection.
const IDLE_TIME: Duration = Duration::from_secs(75);
/// How long requests that are under way may delay the exit.
const LAST_REQUEST_TIME: Duration = Duration::from_secs(2);

pub(crate) async fn serve(mut listener: TcpListener, router: Router, stop: CancellationToken) {
    let mut open = JoinSet::new();
    let accept = async {
        loop {
            if open.len() == MAX_CONNECTIONS {
                open.join_next().await;
            }
            let (stream, _) = Listener::accept(&mut listener).await;
            open.spawn(converse(stream, router.clone(), stop.clone()));
        }
    };
    stop.run_until_cancelled(accept).await;
    drop(listener);
    let all_ended = async { while open.join_next().await.is_some() {} };
    let _ = tokio::time::timeout(LAST_REQUEST_TIME, all_ended).await;
    open.shutdown().await;
}

/// A client that leaves drops its request.
async fn converse(stream: TcpStream, router: Router, stop: CancellationToken) {
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(IDLE_TIME)
        .serve_connection(TokioIo::new(stream), TowerToHyperService::new(router));
    let mut connection = pin!(connection);
    if stop.run_until_cancelled(connection.as_mut()).await.is_none() {
        connection.as_mut().graceful_shutdown();
        let _ = connection.await;
    }
}

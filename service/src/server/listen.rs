//! Takes connections until a signal comes, and then lets the jobs finish.

use std::net::TcpListener;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use anyhow::Result;
use axum::Router;
use axum_server::Handle;
use axum_server::accept::NoDelayAcceptor;
use axum_server::tls_rustls::{RustlsAcceptor, RustlsConfig};
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::{interval, sleep};

use super::body::PATIENCE;
use super::{Limits, Service};

/// After the last job, its client has so long to ask for the result, and then requests have so long to end.
const LAST_CALL: Duration = Duration::from_secs(1);
const LAST_REQUESTS: Duration = Duration::from_secs(10);
const POLL: Duration = Duration::from_millis(20);
const LONGEST_SWEEP: Duration = Duration::from_secs(60);

pub async fn until_drained(
    service: &Arc<Service>,
    router: Router,
    listener: TcpListener,
    tls: Option<RustlsConfig>,
    limits: &Limits,
    ready: impl FnOnce(),
) -> Result<()> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut stop = async || tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} };
    let handle = Handle::new();
    listener.set_nonblocking(true)?;
    let mut server = axum_server::from_tcp(listener)?.handle(handle.clone());
    server.http_builder().http1().header_read_timeout(PATIENCE);
    let routes = router.into_make_service();
    let serve = async {
        match tls {
            Some(tls) => server.acceptor(RustlsAcceptor::new(tls).acceptor(NoDelayAcceptor)).serve(routes).await,
            None => server.acceptor(NoDelayAcceptor).serve(routes).await,
        }
    };

    let sweep = async {
        let mut ticks = interval((limits.keep_keys.min(limits.keep_results) / 2).clamp(POLL, LONGEST_SWEEP));
        loop {
            ticks.tick().await;
            tokio::task::block_in_place(|| service.store.sweep(limits));
        }
    };
    let drain = async {
        let had_jobs = service.places.used() > 0;
        while service.places.used() > 0 {
            sleep(POLL).await;
        }
        sleep(if had_jobs { LAST_CALL } else { Duration::ZERO }).await;
        handle.graceful_shutdown(Some(LAST_REQUESTS));
        std::future::pending().await
    };
    let signals = async {
        stop().await;
        service.is_draining.store(true, Ordering::SeqCst);
        tracing::info!(jobs = service.places.used(), "draining");
        tokio::select! { () = drain => {}, () = stop() => {} }
        // No file that was acknowledged depends on an orderly end.
        tracing::warn!("stopped by a second signal");
        std::process::exit(1)
    };

    tracing::info!(clients = service.store.clients(), "serving");
    ready();
    tokio::select! {
        served = serve => Ok(served?),
        () = sweep => unreachable!("it never ends"),
        () = signals => unreachable!("it never ends"),
    }
}

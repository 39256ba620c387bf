//! Accepts connections, and speaks HTTP on them. `axum::serve` would wait for a silent client for ever.

use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use futures::FutureExt;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Notify, Semaphore, watch};
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;

use super::Limits;
use super::limits::{IDLE_TIME, MAX_HEAD_BYTES};

const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(100);
const LINGER: Duration = Duration::from_secs(2);
/// A connection that has been idle for this long gives way to a new one, when there is no room for both.
const IDLE_BEFORE_GIVING_WAY: Duration = Duration::from_secs(1);

/// What each connection is given.
#[derive(Clone)]
struct Host {
    router: Router,
    limits: Limits,
    stopping: watch::Receiver<()>,
    /// Wakes the connection that has been idle for longest.
    crowded: Arc<Notify>,
}

/// Serves `router` until `shutdown`, and then tells the connections to finish. Each holds a receiver of the returned
/// channel until it has.
pub(super) async fn accept(
    listener: TcpListener,
    tls: Option<TlsAcceptor>,
    router: Router,
    limits: Limits,
    shutdown: impl Future<Output = ()>,
) -> watch::Sender<()> {
    let (stop, stopping) = watch::channel(());
    let host = Host { router, limits, stopping, crowded: Arc::default() };
    let slots = Arc::new(Semaphore::new(usize::from(limits.connections.get()).min(files_to_spare())));
    let accepting = async {
        loop {
            let (stream, peer) = match listener.accept().await {
                Ok(accepted) => accepted,
                Err(error) => {
                    tracing::warn!(%error, "a connection could not be accepted");
                    sleep(PAUSE_AFTER_ERROR).await;
                    continue;
                }
            };
            if slots.available_permits() == 0 {
                host.crowded.notify_one();
            }
            let (slot, served) = (slots.clone().acquire_owned().await, host.clone().greet(stream, peer, tls.clone()));
            tokio::spawn(async move {
                served.await;
                drop(slot);
            });
        }
    };
    tokio::select! {
        () = accepting => {}
        () = shutdown => {}
    }
    stop.send_replace(());
    stop
}

/// Half of the process's limit on open files. The requests need the rest.
fn files_to_spare() -> usize {
    #[cfg(unix)]
    if let Ok((limit, _)) = nix::sys::resource::getrlimit(nix::sys::resource::Resource::RLIMIT_NOFILE) {
        return (limit / 2).try_into().unwrap_or(usize::MAX);
    }
    usize::MAX
}

impl Host {
    async fn greet(mut self, stream: TcpStream, peer: SocketAddr, tls: Option<TlsAcceptor>) {
        // Without it answers are only slower.
        stream.set_nodelay(true).ok();
        let Some(tls) = tls else { return self.serve(stream, peer).await };
        let handshake = tokio::select! {
            handshake = timeout(self.limits.read_time, tls.accept(stream)) => handshake,
            () = give_way(&self.crowded) => return,
            _ = self.stopping.changed() => return,
        };
        match handshake.unwrap_or_else(|silence| Err(silence.into())) {
            Ok(stream) => self.serve(stream, peer).await,
            Err(error) => tracing::debug!(%error, %peer, "the TLS handshake failed"),
        }
    }

    async fn serve(self, mut stream: impl AsyncRead + AsyncWrite + Unpin, peer: SocketAddr) {
        let Self { router, limits, mut stopping, crowded } = self;
        // Whether a request is being worked on. `None` before the first.
        let (activity, router) = (watch::Sender::new(None), TowerToHyperService::new(router));
        let service = service_fn(|mut request: hyper::Request<_>| {
            activity.send_replace(Some(true));
            request.extensions_mut().insert(peer);
            router.call(request).inspect(|_| _ = activity.send_replace(Some(false)))
        });
        let mut http = http1::Builder::new();
        http.timer(TokioTimer::new()).header_read_timeout(IDLE_TIME).max_buf_size(MAX_HEAD_BYTES).half_close(true);
        {
            let mut connection = pin!(http.serve_connection(TokioIo::new(&mut stream), service));
            let has_ended = tokio::select! {
                served = &mut connection => {
                    served.unwrap_or_else(|error| tracing::debug!(%error, %peer, "connection lost"));
                    true
                }
                () = unwanted(activity.subscribe(), &crowded, limits.read_time) => false,
                _ = stopping.changed() => false,
            };
            if !has_ended {
                if activity.borrow().is_some() {
                    connection.as_mut().graceful_shutdown();
                    // A client that has sent half of its next request must not keep its place by that.
                    let is_busy = *activity.borrow() == Some(true);
                    timeout(if is_busy { limits.request_time.saturating_add(LINGER) } else { LINGER }, connection)
                        .await
                        .ok();
                }
                return;
            }
        }
        // Closing with a refused body unread resets the connection, and the client would never see why it was refused.
        timeout(LINGER, tokio::io::copy(&mut stream, &mut tokio::io::sink())).await.ok();
    }
}

/// Completes when a connection has not spoken in time, or is idle and in the way.
async fn unwanted(mut activity: watch::Receiver<Option<bool>>, crowded: &Notify, read_time: Duration) {
    loop {
        let is_busy = *activity.borrow_and_update();
        tokio::select! {
            biased;
            _ = activity.changed() => {}
            () = sleep(read_time), if is_busy.is_none() => return,
            () = give_way(crowded), if is_busy != Some(true) => return,
        }
    }
}

async fn give_way(crowded: &Notify) {
    sleep(IDLE_BEFORE_GIVING_WAY).await;
    crowded.notified().await;
}

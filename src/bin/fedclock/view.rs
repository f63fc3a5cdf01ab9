//! The `view` command, and the same dashboard beside a run. It only ever reads the run's files.

use crate::output::{note, print};
use crate::signals::on_signal;
use axum::Router;
use axum::extract::{Query, Request, State};
use axum::http::{HeaderValue, StatusCode, header, uri::Authority};
use axum::middleware::{self, Next};
use axum::response::{Html, IntoResponse, Response};
use axum::routing::get;
use fedclock::internal::block_on;
use fedclock_base::{Error, Result};
use fedclock_report::{Board, Choice};
use std::io::{ErrorKind, IsTerminal};
use std::net::{Ipv4Addr, TcpListener};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use tokio_util::sync::{CancellationToken, DropGuard};

const PORT: u16 = 8470;
/// How many ports after the first are tried.
const SPARE_PORTS: u16 = 200;
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; \
                      base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

#[derive(clap::Args)]
#[command(after_help = "Example:\n  fedclock view runs/quickstart-1")]
pub(crate) struct Args {
    /// A run, a comparison, or a folder of them
    #[arg(default_value = "runs")]
    path: PathBuf,
    /// The port on 127.0.0.1; if it is taken, the next free one is used
    #[arg(long, value_name = "N", default_value_t = PORT)]
    port: u16,
}

pub(crate) fn execute(args: &Args) -> Result<()> {
    if !args.path.exists() {
        return Err(Error::in_file(&args.path, "there is no such folder"));
    }
    let mut board = Board::new(&args.path);
    board.check()?;
    let (listener, address) = listen(args.port)?;
    block_on(async {
        let stop = on_signal()?;
        note(format_args!("Serving {} at {address} until Ctrl-C", args.path.display()));
        if !std::io::stdout().is_terminal() {
            print(address)?;
        }
        serve(listener, board, stop).await
    })
}

/// A dashboard that is served until this is dropped.
pub(crate) struct Dashboard {
    _stop: DropGuard,
}

/// Serves `dir` from a thread of its own, which nothing ever waits for.
pub(crate) fn spawn(dir: &Path) -> Result<Dashboard> {
    let (listener, address) = listen(PORT)?;
    let board = Board::new(dir);
    let stop = CancellationToken::new();
    let dashboard = Dashboard { _stop: stop.clone().drop_guard() };
    let work = || block_on(serve(listener, board, stop)).unwrap_or_else(|error| tracing::warn!("{error}"));
    std::thread::Builder::new().name("dashboard".into()).spawn(work).map_err(failed)?;
    note(format_args!("Dashboard: {address}"));
    Ok(dashboard)
}

fn failed(cause: std::io::Error) -> Error {
    Error::Run(format!("cannot serve the dashboard: {cause}"))
}

/// A listener on the first free port from `first`, and its address for a browser.
fn listen(first: u16) -> Result<(TcpListener, String)> {
    let last = first.saturating_add(SPARE_PORTS);
    let listener = (first..=last)
        .map(|port| TcpListener::bind((Ipv4Addr::LOCALHOST, port)))
        .find(|bound| !bound.as_ref().is_err_and(|cause| cause.kind() == ErrorKind::AddrInUse))
        .ok_or_else(|| Error::Input(format!("the ports from {first} to {last} are all taken")))?
        .map_err(|cause| Error::Input(format!("cannot listen on port {first}: {cause}")))?;
    let address = listener.set_nonblocking(true).and_then(|()| listener.local_addr()).map_err(failed)?;
    Ok((listener, format!("http://{address}/")))
}

async fn serve(listener: TcpListener, board: Board, stop: CancellationToken) -> Result<()> {
    let asset = |kind: &'static str, text: &'static str| get(async move || ([(header::CONTENT_TYPE, kind)], text));
    let routes = Router::new()
        .route("/", asset("text/html; charset=utf-8", Board::PAGE))
        .route("/board.css", asset("text/css; charset=utf-8", Board::STYLE))
        .route("/board.js", asset("text/javascript; charset=utf-8", Board::SCRIPT))
        .route("/panels", get(panels))
        .layer(middleware::from_fn(guard))
        .with_state(Arc::new(Mutex::new(board)));
    let server = axum::serve(tokio::net::TcpListener::from_std(listener).map_err(failed)?, routes);
    stop.run_until_cancelled(server.into_future()).await.unwrap_or(Ok(())).map_err(failed)
}

async fn panels(State(board): State<Arc<Mutex<Board>>>, Query(choice): Query<Choice>) -> Html<String> {
    Html(board.lock().unwrap_or_else(PoisonError::into_inner).panels(&choice))
}

/// Another site could point its own name at 127.0.0.1 and read the answers, so only loopback names get one. Any port
/// will do, as a tunnel may change it.
async fn guard(request: Request, next: Next) -> Response {
    let host = request.headers().get(header::HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
    let is_local = |host: Authority| {
        !host.as_str().contains('@')
            && ["127.0.0.1", "localhost", "[::1]"].contains(&&*host.host().to_ascii_lowercase())
    };
    let mut response = if host.is_some_and(is_local) {
        next.run(request).await
    } else {
        (StatusCode::FORBIDDEN, "This dashboard answers only as 127.0.0.1 or localhost.\n").into_response()
    };
    let headers = [
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-store"),
    ];
    response.headers_mut().extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}

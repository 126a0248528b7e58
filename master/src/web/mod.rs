//! What a master serves over plain HTTP: the status page, the metrics and the probes.

mod diagnosis;
mod metrics;
mod mixes;
mod observer;
mod rates;
mod report;
mod waits;

use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::http::header::{self, CONTENT_TYPE};
use axum::http::{HeaderValue, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use tokio::sync::watch;

pub use self::diagnosis::{last_pass, latest_failures, mix_activity, mix_trainer, waiting_for};
pub(crate) use self::metrics::Traffic;
pub use self::mixes::{by_mix, mix_of};
use self::observer::Sample;
pub use self::waits::wait_summary;
use crate::driver::Role;
use crate::service::Service;

/// Only the page's own files may load, and no text can be turned into markup.
const CONTENT_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'";

const FILES: [(&str, &str, &str); 6] = [
    (
        "/",
        "text/html; charset=utf-8",
        include_str!("page/index.html"),
    ),
    (
        "/page.css",
        "text/css; charset=utf-8",
        include_str!("page/page.css"),
    ),
    (
        "/page.js",
        "text/javascript; charset=utf-8",
        include_str!("page/page.js"),
    ),
    (
        "/views.js",
        "text/javascript; charset=utf-8",
        include_str!("page/views.js"),
    ),
    (
        "/dom.js",
        "text/javascript; charset=utf-8",
        include_str!("page/dom.js"),
    ),
    ("/icon.svg", "image/svg+xml", include_str!("page/icon.svg")),
];

#[derive(Clone)]
struct Sources {
    service: Service,
    traffic: Traffic,
    latest: watch::Receiver<Arc<Sample>>,
}

/// The routes, and the task that keeps their figures fresh.
pub(crate) fn pages(service: Service, traffic: Traffic) -> (Router, impl Future<Output = ()>) {
    let (publish, latest) = watch::channel(Arc::new(Sample::empty()));
    let mut router = Router::new()
        .route("/page.json", get(page_data))
        .route("/metrics", get(metrics))
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(readiness));
    for (path, kind, content) in FILES {
        router = router.route(path, get(async move || ([(CONTENT_TYPE, kind)], content)));
    }
    let router = router
        .fallback(async || {
            (
                StatusCode::NOT_FOUND,
                "There is no such page. The status page is at /.\n",
            )
        })
        .layer(axum::middleware::map_response(harden))
        .with_state(Sources {
            service: service.clone(),
            traffic,
            latest,
        });
    (router, observer::observe(service, publish))
}

async fn harden(mut response: Response) -> Response {
    for (name, value) in [
        (header::CONTENT_SECURITY_POLICY, CONTENT_POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "no-referrer"),
        (header::CACHE_CONTROL, "no-store"),
    ] {
        response
            .headers_mut()
            .insert(name, HeaderValue::from_static(value));
    }
    response
}

async fn page_data(State(sources): State<Sources>, uri: Uri) -> impl IntoResponse {
    let sample = sources.latest.borrow().clone();
    let wanted = report::Wanted::parse(uri.query().unwrap_or_default());
    let mut report = report::report(&sources.service.role(), &sample, &wanted);
    report["stall"] = sources
        .service
        .stall()
        .map(|stall| stall.to_string())
        .into();
    ([(CONTENT_TYPE, "application/json")], report.to_string())
}

async fn metrics(State(sources): State<Sources>) -> impl IntoResponse {
    let sample = sources.latest.borrow().clone();
    let leading = matches!(sources.service.role(), Role::Leading);
    let stalled = sources.service.stall().map(|stall| stall.lasted());
    (
        [(CONTENT_TYPE, metrics::CONTENT_TYPE)],
        metrics::render(
            &sources.traffic,
            leading,
            stalled.unwrap_or_default(),
            &sample,
        ),
    )
}

/// A standby that knows the leader counts as ready: it redirects trainers, and can take over. If
/// only the leader were ready, a rolling update would wait for ever on its first new master.
async fn readiness(State(sources): State<Sources>) -> impl IntoResponse {
    const NOT_READY: StatusCode = StatusCode::SERVICE_UNAVAILABLE;
    let (code, role) = match sources.service.role() {
        Role::Leading => (StatusCode::OK, "leader"),
        Role::Standby { leader: Some(_) } => (StatusCode::OK, "standby"),
        Role::Standby { leader: None } => (NOT_READY, "no leader"),
    };
    match sources.service.stall() {
        Some(stall) => (NOT_READY, format!("{role}, stalled: {}\n", stall.brief)),
        None => (code, format!("{role}\n")),
    }
}

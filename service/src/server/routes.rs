//! The paths of `openapi.yaml`, and what happens to every request.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::extract::{MatchedPath, Request, State};
use axum::http::header::{self, HeaderName};
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, get_service};
use axum::{Json, Router};
use tower_http::cors::CorsLayer;
use tower_http::services::ServeDir;
use tower_http::set_header::SetResponseHeaderLayer;

use super::access::Account;
use super::refusal::Refusal;
use super::{Service, jobs, keys};
use crate::protocol::{CLIENT, TIMING, Terms};

const OPENAPI: &str = include_str!("../../openapi.yaml");
const POLICY: &str = "default-src 'self'; script-src 'self' 'wasm-unsafe-eval'; frame-ancestors 'none'";
const WELCOME: &str = "This is `cer serve`. Ask it with `cer query`, or see /openapi.yaml. `--page` gives it a page.\n";

pub fn router(service: Arc<Service>, page: Option<&Path>) -> Router {
    let api = Router::new()
        .route("/healthz", get(health))
        .route("/metrics", get(metrics))
        .route("/openapi.yaml", get(OPENAPI))
        .route("/v1/client.json", get(client_json))
        .route("/v1/model", get(terms))
        .route("/v1/keys", get(keys::status).put(keys::upload).delete(keys::delete))
        .route("/v1/jobs/{job}", get(jobs::wait).put(jobs::submit).delete(jobs::delete))
        .layer(always(header::CACHE_CONTROL, "no-store"));
    // A browser asks again for each file of the page, so it never mixes two releases.
    let site = match page {
        Some(folder) => {
            api.fallback_service(get_service(ServeDir::new(folder)).layer(always(header::CACHE_CONTROL, "no-cache")))
        }
        None => {
            api.route("/", get(WELCOME)).fallback(async || Refusal::new(StatusCode::NOT_FOUND, "there is no such path"))
        }
    };
    let [client, timing] = [CLIENT, TIMING].map(HeaderName::from_static);
    let cors = CorsLayer::new()
        .allow_origin(service.access.origins.clone())
        .allow_methods([Method::GET, Method::PUT, Method::DELETE])
        .allow_headers([client, header::AUTHORIZATION, header::CONTENT_RANGE, header::CONTENT_TYPE])
        .max_age(Duration::from_secs(600))
        .expose_headers([timing, header::RETRY_AFTER]);
    site.layer(cors)
        .layer(always(header::CONTENT_SECURITY_POLICY, POLICY))
        .layer(always(header::X_CONTENT_TYPE_OPTIONS, "nosniff"))
        .layer(middleware::from_fn_with_state(service.clone(), observe))
        .with_state(service)
}

fn always(name: HeaderName, value: &'static str) -> SetResponseHeaderLayer<HeaderValue> {
    SetResponseHeaderLayer::overriding(name, HeaderValue::from_static(value))
}

/// Counts and logs a request by its route, and so by nothing that a client chose.
async fn observe(State(service): State<Arc<Service>>, request: Request, next: Next) -> Response {
    let start = Instant::now();
    let route = request.extensions().get::<MatchedPath>().map_or("other", MatchedPath::as_str).to_owned();
    let method = ["GET", "PUT", "DELETE"].into_iter().find(|&own| request.method() == own).unwrap_or("other");
    let response = next.run(request).await;
    let status = response.status().as_u16();
    service.metrics.count_request(method, &route, status);
    // Probes and polls would drown the rest.
    if status >= 400 || method == "PUT" {
        let reason = response.extensions().get::<Refusal>().map(|refusal| refusal.reason.as_str());
        tracing::info!(method, route, status, seconds = start.elapsed().as_secs_f64(), reason, "request");
    }
    response
}

async fn health(State(service): State<Arc<Service>>) -> Result<&'static str, Refusal> {
    service.require_open().map(|()| "ok\n")
}

async fn metrics(State(service): State<Arc<Service>>, _: Account) -> impl IntoResponse {
    (
        [(header::CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")],
        service.metrics.text(&service),
    )
}

async fn client_json(State(service): State<Arc<Service>>, _: Account, headers: HeaderMap) -> Response {
    let tag = crate::protocol::entity_tag(service.client_json.as_bytes());
    if headers.get(header::IF_NONE_MATCH).is_some_and(|held| *held == tag) {
        return StatusCode::NOT_MODIFIED.into_response();
    }
    ([(header::CONTENT_TYPE, "application/json"), (header::ETAG, &tag)], service.client_json.clone()).into_response()
}

async fn terms(State(service): State<Arc<Service>>, _: Account) -> Json<Terms> {
    Json(service.terms.clone())
}

//! Refuses clients with another protocol number, and adds this master's number to every answer.

use axum::body::Body;
use axum::extract::{Request, State};
use axum::middleware::Next;
use axum::response::Response;
use croupier_proto::{protocol, standby_status};

use crate::driver::Role;
use crate::service::Service;

pub(super) async fn check(
    State(service): State<Service>,
    request: Request,
    next: Next,
) -> Response {
    let stated = request.headers().get(protocol::KEY);
    let checked = protocol::check_client(request.uri().path(), stated.map(|it| it.as_bytes()));
    let mut response = match checked {
        Ok(()) => next.run(request).await,
        Err(error) => match service.role() {
            Role::Leading => tonic::Status::from(error),
            // Standbys are upgraded first, and the leader may still suit this client.
            Role::Standby { leader } => standby_status(leader.as_deref()),
        }
        .into_http::<Body>(),
    };
    (response.headers_mut()).insert(protocol::KEY, protocol::NUMBER.into());
    response
}

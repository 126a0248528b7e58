//! Sends plans a page at a time. Encoding a large plan is slow, so the encoding is cached.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use croupier_plan::Plan;
use croupier_proto::Error;
use croupier_proto::v1::GetPlanResponse;
use moka::policy::EvictionPolicy;
use moka::sync::Cache;

/// Under the 4 MiB that gRPC clients accept by default.
const PAGE_BYTES: usize = 3 << 20;
const CACHED_PLANS: u64 = 16;
const CACHE_IDLE: Duration = Duration::from_secs(30);

/// Encoded plans, by the plan's memory address. Each entry keeps its plan alive, so that the
/// address is not reused.
#[derive(Clone)]
pub(super) struct Plans(Cache<usize, (Arc<Plan>, Bytes)>);

impl Plans {
    pub fn new() -> Self {
        let cache = Cache::builder()
            .eviction_policy(EvictionPolicy::lru())
            .max_capacity(CACHED_PLANS)
            .time_to_idle(CACHE_IDLE);
        Self(cache.build())
    }

    pub async fn page(&self, plan: Arc<Plan>, offset: u64) -> Result<GetPlanResponse, Error> {
        let cache = self.0.clone();
        let encode = move || {
            let address = Arc::as_ptr(&plan).addr();
            cache.get_with(address, || (plan.clone(), plan.to_bytes().into()))
        };
        let (_, bytes) = tokio::task::spawn_blocking(encode)
            .await
            .map_err(|error| Error::Internal(format!("encoding broke off: {error}")))?;
        let start = offset.min(bytes.len() as u64) as usize;
        let end = bytes.len().min(start + PAGE_BYTES);
        if start > 0 && end == bytes.len() {
            // The cache frees memory only when it is used, and the next use may be days away.
            let cache = self.0.clone();
            tokio::spawn(async move {
                tokio::time::sleep(2 * CACHE_IDLE).await;
                cache.run_pending_tasks();
            });
        }
        Ok(GetPlanResponse {
            page: bytes.slice(start..end),
            size: bytes.len() as u64,
        })
    }
}

//! Each call of `croupier.v1.Master`.

use croupier_proto::text::shorten;
use croupier_proto::v1::master_server::Master;
use croupier_proto::v1::*;
use croupier_proto::{Error, Position, limits, standby_status};
use croupier_records::without_secrets;
use tonic::{Request, Response, Status};

use super::{Connection, Service, after, check, content, stalled};
use crate::driver::Role;
use crate::queue::{Command, EVERYTHING, Reply};

type Answer<T> = Result<Response<T>, Status>;

impl Service {
    async fn answer<T>(&self, call: impl Future<Output = Result<T, Error>>) -> Answer<T> {
        call.await
            .map(Response::new)
            .map_err(|error| match (error, self.role()) {
                (Error::Unavailable(_), Role::Standby { leader }) => match self.stall() {
                    Some(stall) if leader.is_none() => stalled(&stall).into(),
                    _ => standby_status(leader.as_deref()),
                },
                (error, _) => error.into(),
            })
    }
}

/// Removes URL signatures from causes. A trainer's exception may quote a signed URL, and causes are
/// stored, logged and shown.
fn hide_secrets_in_causes(request: &mut HeartbeatRequest) {
    let damages = request.leases.iter_mut().flat_map(|it| &mut it.damaged);
    let failures = request.progress.iter_mut().flat_map(|it| &mut it.failed);
    let causes = damages.chain(failures).map(|damage| &mut damage.cause);
    for cause in causes.chain([&mut request.crash]) {
        *cause = without_secrets(cause);
    }
}

#[tonic::async_trait]
impl Master for Service {
    async fn set_dataset(&self, request: Request<SetDatasetRequest>) -> Answer<SetDatasetResponse> {
        self.answer(self.create_or_join(request.into_inner())).await
    }

    async fn get_task(&self, request: Request<GetTaskRequest>) -> Answer<GetTaskResponse> {
        let connection = Connection::of(&request);
        let GetTaskRequest {
            job,
            trainer,
            pass,
            wait_ms,
            name,
        } = request.into_inner();
        self.answer(async {
            let (trainer, poll) = (
                check::uuid("trainer", &trainer)?,
                check::poll(name, pass, 0, u64::MAX)?,
            );
            Ok(GetTaskResponse {
                lease: Some(
                    self.lease(&job, trainer, &poll, after(wait_ms), &connection)
                        .await?,
                ),
            })
        })
        .await
    }

    async fn finish_task(&self, request: Request<FinishTaskRequest>) -> Answer<FinishTaskResponse> {
        let FinishTaskRequest {
            job,
            trainer,
            lease,
            failure,
        } = request.into_inner();
        let mut report = LeaseReport {
            id: lease,
            ..LeaseReport::default()
        };
        if failure.is_empty() {
            report.consumed.push(EVERYTHING.into());
        } else {
            report.damaged.push(Damage {
                span: Some(EVERYTHING.into()),
                cause: shorten(&without_secrets(&failure), limits::CAUSE_BYTES),
                ..Damage::default()
            });
        }
        self.answer(async {
            self.ask(
                &job,
                Command::Report(check::uuid("trainer", &trainer)?, report),
            )
            .await?;
            Ok(FinishTaskResponse {})
        })
        .await
    }

    async fn next_record(&self, request: Request<NextRecordRequest>) -> Answer<NextRecordResponse> {
        let connection = Connection::of(&request);
        self.answer(self.next_batch(request.into_inner(), &connection))
            .await
    }

    async fn heartbeat(&self, request: Request<HeartbeatRequest>) -> Answer<HeartbeatResponse> {
        let mut request = Box::new(request.into_inner());
        let job = std::mem::take(&mut request.job);
        self.answer(async {
            check::heartbeat(&request)?;
            hide_secrets_in_causes(&mut request);
            let trainer = check::uuid("trainer", &request.trainer)?;
            self.indexer.note_damage(&request.leases);
            Ok(*content!(
                self.ask(&job, Command::Heartbeat(trainer, request)).await?,
                Heartbeat
            )?)
        })
        .await
    }

    async fn read_chunk(&self, request: Request<ReadChunkRequest>) -> Answer<ReadChunkResponse> {
        self.answer(self.chunk_part(request.into_inner())).await
    }

    async fn get_plan(&self, request: Request<GetPlanRequest>) -> Answer<GetPlanResponse> {
        let GetPlanRequest { job, offset } = request.into_inner();
        self.answer(async { self.plans.page(self.plan(&job).await?, offset).await })
            .await
    }

    async fn get_status(&self, request: Request<GetStatusRequest>) -> Answer<GetStatusResponse> {
        self.answer(async {
            let mut status = self.status_or_stall(&request.into_inner().job).await?;
            for job in &mut status.jobs {
                job.dataset = job.dataset.take().map(croupier_plan::shown_dataset);
            }
            Ok(status)
        })
        .await
    }

    async fn get_position(
        &self,
        request: Request<GetPositionRequest>,
    ) -> Answer<GetPositionResponse> {
        let GetPositionRequest { job } = request.into_inner();
        self.answer(async {
            let position = content!(self.ask(&job, Command::Position).await?, Position)?;
            // Refuse now, rather than hand out a position that a restore would refuse.
            limits::check(
                "ranges in the position",
                position.offsets().count(),
                limits::RANGES,
            )?;
            Ok(GetPositionResponse {
                position: position.to_bytes().into(),
            })
        })
        .await
    }

    async fn restore(&self, request: Request<RestoreRequest>) -> Answer<RestoreResponse> {
        let RestoreRequest {
            job,
            position,
            request_id,
        } = request.into_inner();
        self.answer(async {
            let restore = Command::Restore(
                check::uuid("request_id", &request_id)?,
                Position::from_bytes(&position)?,
            );
            Ok(RestoreResponse {
                pass: content!(self.ask(&job, restore).await?, Pass)?,
            })
        })
        .await
    }

    async fn skip_pass(&self, request: Request<SkipPassRequest>) -> Answer<SkipPassResponse> {
        let SkipPassRequest { job, pass } = request.into_inner();
        self.answer(async {
            Ok(SkipPassResponse {
                pass: content!(self.ask(&job, Command::SkipPass(pass)).await?, Pass)?,
            })
        })
        .await
    }

    async fn list_failed(&self, request: Request<ListFailedRequest>) -> Answer<ListFailedResponse> {
        let ListFailedRequest { job, pass, offset } = request.into_inner();
        self.answer(async {
            let command = Command::ListFailed(pass, offset);
            let ranges = content!(self.ask(&job, command).await?, Failed)?;
            let page = tokio::task::spawn_blocking(|| ranges.into_page()).await;
            page.map_err(|error| Error::Internal(format!("listing broke off: {error}")))
        })
        .await
    }

    async fn retry_failed(
        &self,
        request: Request<RetryFailedRequest>,
    ) -> Answer<RetryFailedResponse> {
        let RetryFailedRequest { job, pass } = request.into_inner();
        self.answer(async {
            match self.ask(&job, Command::RetryFailed(pass)).await? {
                Reply::Retried { pass, records } => Ok(RetryFailedResponse {
                    records,
                    pass: Some(pass),
                }),
                _ => Err(Error::Internal(
                    "the queue's reply is not Retried".to_owned(),
                )),
            }
        })
        .await
    }

    async fn delete_job(&self, request: Request<DeleteJobRequest>) -> Answer<DeleteJobResponse> {
        let DeleteJobRequest { job } = request.into_inner();
        self.answer(async {
            match self.ask(&job, Command::Delete).await {
                Err(Error::UnknownJob(_)) => Ok(DeleteJobResponse { existed: false }),
                reply => reply.map(|_| DeleteJobResponse { existed: true }),
            }
        })
        .await
    }

    async fn request_save_model(
        &self,
        request: Request<RequestSaveModelRequest>,
    ) -> Answer<RequestSaveModelResponse> {
        let RequestSaveModelRequest {
            job,
            trainer,
            duration_ms,
        } = request.into_inner();
        self.answer(async {
            let command = Command::RequestSaveModel(check::uuid("trainer", &trainer)?, duration_ms);
            Ok(RequestSaveModelResponse {
                granted: content!(self.ask(&job, command).await?, Granted)?,
            })
        })
        .await
    }
}

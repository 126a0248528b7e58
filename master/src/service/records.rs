//! Records over gRPC: `NextRecord` and `ReadChunk`.

use std::ops::Range;

use bytes::Bytes;
use croupier_plan::{Cause, Plan};
use croupier_proto::Error;
use croupier_proto::v1::{
    Damage, DamageKind, Lease, LeaseReport, NextRecordRequest, NextRecordResponse, Piece,
    ReadChunkRequest, ReadChunkResponse,
};
use croupier_records::Fault;

use super::reader::{Blocking, Reader};
use super::{Connection, Service, after, check};
use crate::queue::{Command, Poll};

/// Under the 4 MiB that gRPC clients accept by default.
const BATCH_BYTES: usize = 3 << 20;
/// The most that a record's id and framing add to a reply.
const RECORD_OVERHEAD_BYTES: usize = 16;
const DEFAULT_RECORDS: usize = 256;

impl Service {
    pub(super) async fn next_batch(
        &self,
        request: NextRecordRequest,
        connection: &Connection,
    ) -> Result<NextRecordResponse, Error> {
        let NextRecordRequest {
            job,
            trainer,
            pass,
            token,
            max_records,
            wait_ms,
            name,
            closing,
        } = request;
        let max_records = match max_records {
            0 => DEFAULT_RECORDS,
            asked => (asked as usize).min(BATCH_BYTES / RECORD_OVERHEAD_BYTES),
        };
        let (trainer, poll) = (
            check::uuid("trainer", &trainer)?,
            check::poll(name, pass, token, max_records as u64)?,
        );
        if closing {
            self.ask(&job, Command::Poll(trainer, Poll { closing, ..poll }))
                .await?;
            return Ok(NextRecordResponse::default());
        }
        check::job(&job)?;
        let call = self.waits.begin(&job, trainer);
        let wait_for = |cause| call.iter().for_each(|call| call.switch(cause));
        if self.reader.is_none() && self.plan(&job).await?.info().files > 0 {
            return Err(no_data_root());
        }
        let until = after(wait_ms);
        loop {
            wait_for(Cause::Master);
            let lease = self.lease(&job, trainer, &poll, until, connection).await?;
            wait_for(Cause::Reading);
            let (token, span): (_, Range<u64>) = (lease.id, lease.span.unwrap_or_default().into());
            let (Batch { records, ids, .. }, fault) = self.read_lease(&job, lease).await?;
            let end = span.start + ids.len() as u64;
            if end == span.end {
                return Ok(NextRecordResponse {
                    records,
                    ids,
                    token,
                });
            }
            // The caller's token will acknowledge the whole lease, so shrink the lease to this
            // batch.
            let mut report = LeaseReport {
                id: token,
                keep_until: Some(end),
                ..LeaseReport::default()
            };
            let mut refusal = None;
            if let Some(Unread { error, records }) = fault {
                let plan = self.plan(&job).await?;
                let blame = move |blocking: &Blocking| {
                    let kind = damage_kind(blocking.fault(&error, plan.info()), &error);
                    (kind, error.to_string())
                };
                match self.reader()?.run(&job, blame).await? {
                    (Ok(kind), cause) => report.damaged.push(Damage {
                        span: Some((end..end + records).into()),
                        cause,
                        kind: kind.into(),
                    }),
                    (Err(error), _) => refusal = Some(error),
                }
            }
            match (
                self.ask(&job, Command::Report(trainer, report)).await,
                refusal,
            ) {
                (Err(Error::LeaseLost(_)), _) => {}
                (Err(error), _) => return Err(error),
                (Ok(_), _) if !ids.is_empty() => {
                    return Ok(NextRecordResponse {
                        records,
                        ids,
                        token,
                    });
                }
                (Ok(_), Some(error)) => return Err(error),
                (Ok(_), None) => {}
            }
        }
    }

    pub(super) async fn chunk_part(
        &self,
        request: ReadChunkRequest,
    ) -> Result<ReadChunkResponse, Error> {
        let ReadChunkRequest {
            job,
            first_id,
            digest,
            skip,
        } = request;
        let plan = self.plan(&job).await?;
        let reader = self.reader()?;
        let piece = plan
            .chunk_holding(first_id)
            .filter(|piece| piece.first_id == first_id);
        let found = piece.and_then(|piece| Some((piece.chunk?, piece.chunk_records)));
        let (chunk, records) = found
            .filter(|(chunk, _)| chunk.digest == digest)
            .ok_or_else(|| {
                Error::DatasetMismatch(format!(
                    "job {job:?} has no chunk with digest {digest} that starts at record {first_id}"
                ))
            })?;
        if skip >= records {
            return Err(Error::InvalidArgument(format!(
                "cannot skip {skip} records of a chunk that has {records}"
            )));
        }
        let read = reader.run(&job, move |blocking| {
            let block = match blocking.read_in_order(&plan, &chunk, first_id, records) {
                Ok(block) => block,
                Err(error) => {
                    return match damage_kind(blocking.fault(&error, plan.info()), &error) {
                        Ok(DamageKind::Unreadable) => Ok(ReadChunkResponse {
                            unreadable: error.to_string(),
                            ..ReadChunkResponse::default()
                        }),
                        Ok(_) => Err(Error::BadData(error.to_string())),
                        // To a caller of `ReadChunk`, BAD_DATA blames the chunk, which is not at
                        // fault.
                        Err(Error::BadData(why)) => Err(Error::Unavailable(why)),
                        Err(refusal) => Err(refusal),
                    };
                }
            };
            let mut batch = Batch::default();
            (skip..records)
                .all(|number| batch.push(first_id + number, block.bytes(number as usize)));
            Ok(ReadChunkResponse {
                records: batch.records,
                ..ReadChunkResponse::default()
            })
        });
        read.await?
    }

    fn reader(&self) -> Result<&Reader, Error> {
        self.reader.as_ref().ok_or_else(no_data_root)
    }

    /// Reads the front of the lease, until the reply is full or a read fails.
    async fn read_lease(&self, job: &str, lease: Lease) -> Result<(Batch, Option<Unread>), Error> {
        let mut batch = Batch::default();
        if lease.pieces.iter().all(|piece| piece.chunk.is_none()) {
            lease
                .pieces
                .iter()
                .all(|piece| batch.push_piece(piece, |_| Bytes::new()));
            return Ok((batch, None));
        }
        // Fetching the plan costs a turn of the queue, and only compressed files need it.
        let mut chunks = lease.pieces.iter().flat_map(|piece| &piece.chunk);
        let plan = match chunks.any(|chunk| chunk.streamed) {
            true => Some(self.plan(job).await?),
            false => None,
        };
        let read = self.reader()?.run(job, move |blocking| {
            let fault = batch.read(blocking, &lease, plan.as_deref()).err();
            (batch, fault)
        });
        read.await
    }
}

/// The kind of damage to report for a failed read. If the fault is the master's and not the data's,
/// returns the error for the caller instead.
fn damage_kind(fault: Fault, error: &croupier_records::Error) -> Result<DamageKind, Error> {
    match fault {
        Fault::Damage => Ok(DamageKind::Unspecified),
        Fault::Unreadable => Ok(DamageKind::Unreadable),
        Fault::Outage => Err(Error::Unavailable(format!(
            "the master cannot read {error}"
        ))),
        Fault::Mount => Err(Error::BadData(format!(
            "the master can open none of the job's files: {error}"
        ))),
        Fault::Reader => Err(croupier_plan::storage_error(error.clone())),
    }
}

fn no_data_root() -> Error {
    Error::PermissionDenied(
        "this master serves no files; start it with --data-root, or read them directly".to_owned(),
    )
}

/// Why the `records` right after a batch could not be read.
struct Unread {
    error: croupier_records::Error,
    records: u64,
}

#[derive(Default)]
struct Batch {
    records: Vec<Bytes>,
    ids: Vec<u64>,
    bytes: usize,
}

impl Batch {
    /// Returns whether the record fitted. The first always does.
    fn push(&mut self, id: u64, record: Bytes) -> bool {
        self.bytes += record.len() + RECORD_OVERHEAD_BYTES;
        let fits = self.bytes <= BATCH_BYTES || self.ids.is_empty();
        if fits {
            self.records.push(record);
            self.ids.push(id);
        }
        fits
    }

    /// Returns whether all of the piece fitted.
    fn push_piece(&mut self, piece: &Piece, record: impl Fn(usize) -> Bytes) -> bool {
        let order = piece.order();
        let mut numbers =
            (piece.first_slot..piece.first_slot + piece.records).map(|slot| order.at(slot));
        numbers.all(|number| self.push(piece.first_id + number, record(number as usize)))
    }

    fn read(
        &mut self,
        blocking: &Blocking,
        lease: &Lease,
        plan: Option<&Plan>,
    ) -> Result<(), Unread> {
        for piece in &lease.pieces {
            let Some(chunk) = &piece.chunk else { break };
            let records = piece.chunk_records;
            let block = match plan.filter(|plan| plan.info().root == lease.root) {
                Some(plan) => blocking.read_in_order(plan, chunk, piece.first_id, records),
                None => blocking.read(&lease.root, chunk, records),
            };
            let block = block.map_err(|error| Unread {
                error,
                records: piece.records,
            })?;
            if !self.push_piece(piece, |number| block.bytes(number)) {
                break;
            }
        }
        Ok(())
    }
}

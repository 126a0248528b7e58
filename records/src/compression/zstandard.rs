//! zstd, frame by frame, so that each frame's window is known before it takes memory.

use std::io::{self, BufRead, Read};

use zstd::zstd_safe::zstd_sys::ZSTD_ErrorCode;
use zstd::zstd_safe::{
    self, DCtx, DParameter, ErrorCode, FrameHeader, FrameHeaderStatus, FrameType, InBuffer,
    OutBuffer,
};

use super::Decoder;
use crate::error::Error;

/// The window of `zstd --long=31`, the longest that the library reads.
pub(crate) const MAX_HISTORY_BYTES: usize = 1 << 31;
/// The longest window of levels 1 to 19.
pub(crate) const USUAL_HISTORY_BYTES: usize = 8 << 20;
/// History is accounted for between reads, so one read must not add much to it.
const MAX_READ_BYTES: usize = 1 << 20;

pub(super) struct Zstd<R> {
    packed: R,
    context: Option<DCtx<'static>>,
    /// `None` between frames.
    frame: Option<Frame>,
    history: usize,
    longest_history: usize,
    position: u64,
}

struct Frame {
    window: usize,
    /// Where the frame starts in the decompressed content.
    start: u64,
}

impl<R: BufRead> Zstd<R> {
    pub fn new(packed: R) -> Self {
        Zstd {
            packed,
            context: None,
            frame: None,
            history: 0,
            longest_history: 0,
            position: 0,
        }
    }

    fn read_header(&mut self, bytes: &mut Vec<u8>) -> io::Result<FrameHeader> {
        loop {
            match zstd_safe::get_frame_header(bytes) {
                Ok(FrameHeaderStatus::Complete(header)) => return Ok(header),
                Ok(FrameHeaderStatus::Incomplete { src_size }) => {
                    let missing = src_size.saturating_sub(bytes.len()) as u64;
                    if self.packed.by_ref().take(missing).read_to_end(bytes)? == 0 {
                        return Err(io::ErrorKind::UnexpectedEof.into());
                    }
                }
                Err(code) if is(code, ZSTD_ErrorCode::ZSTD_error_prefix_unknown) => {
                    return Err(io::Error::other("bytes that are not zstd follow it"));
                }
                Err(code)
                    if is(
                        code,
                        ZSTD_ErrorCode::ZSTD_error_frameParameter_windowTooLarge,
                    ) =>
                {
                    return Err(self.window_too_long());
                }
                Err(code) => return Err(failure(code)),
            }
        }
    }

    fn start_frame(&mut self) -> io::Result<()> {
        let mut bytes = Vec::new();
        let header = self.read_header(&mut bytes)?;
        let window = match header.frameType {
            FrameType::ZSTD_skippableFrame => 0,
            _ if header.dictID != 0 => {
                let cause =
                    "this zstd frame needs a dictionary; compress the file again without one";
                return Err(io::Error::other(Error::invalid(cause).at(self.position)));
            }
            _ if header.windowSize > MAX_HISTORY_BYTES as u64 => return Err(self.window_too_long()),
            _ => header.windowSize as usize,
        };
        let mut context = match self.context.take() {
            Some(context) => context,
            None => DCtx::try_create().ok_or_else(out_of_memory)?,
        };
        let longest = DParameter::WindowLogMax(MAX_HISTORY_BYTES.ilog2());
        context.set_parameter(longest).map_err(failure)?;
        let mut no_room = OutBuffer::around(&mut [0_u8; 0][..]);
        let outcome = context.decompress_stream(&mut no_room, &mut InBuffer::around(&bytes));
        let start = self.position;
        // A skippable frame can end with its header.
        self.frame = (outcome.map_err(failure)? > 0).then_some(Frame { window, start });
        self.context = Some(context);
        Ok(())
    }

    fn window_too_long(&self) -> io::Error {
        let cause = "this zstd frame's window is past the limit of 2 GiB; \
                     if the file is not damaged, compress it again with a shorter one";
        io::Error::other(Error::invalid(cause).at(self.position))
    }
}

impl<R: BufRead> Read for Zstd<R> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let room = out.len().min(MAX_READ_BYTES);
        let mut out = OutBuffer::around(&mut out[..room]);
        while out.pos() == 0 && room > 0 {
            let mut packed = InBuffer::around(self.packed.fill_buf()?);
            let at_end = packed.src.is_empty();
            let (Some(frame), Some(context)) = (&self.frame, &mut self.context) else {
                if at_end {
                    break;
                }
                self.start_frame()?;
                continue;
            };
            let outcome = context.decompress_stream(&mut out, &mut packed);
            let frame_goes_on = outcome.map_err(failure)? > 0;
            let used = packed.pos();
            self.packed.consume(used);
            self.position += out.pos() as u64;
            // The library reserves the whole window, but only what it fills takes memory.
            let filled = (self.position - frame.start).min(frame.window as u64);
            self.history = self.history.max(filled as usize);
            self.longest_history = self.longest_history.max(self.history);
            if !frame_goes_on {
                self.frame = None;
                if self.history > USUAL_HISTORY_BYTES {
                    (self.context, self.history) = (None, 0);
                }
            } else if at_end && out.pos() == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
        Ok(out.pos())
    }
}

impl<R: BufRead + Send> Decoder for Zstd<R> {
    fn history(&self) -> usize {
        self.history
    }

    fn longest_history(&self) -> usize {
        self.longest_history
    }
}

fn is(code: ErrorCode, error: ZSTD_ErrorCode) -> bool {
    code.wrapping_neg() == error as usize
}

fn failure(code: ErrorCode) -> io::Error {
    match is(code, ZSTD_ErrorCode::ZSTD_error_memory_allocation) {
        true => out_of_memory(),
        false => io::Error::other(zstd_safe::get_error_name(code)),
    }
}

/// The error has no offset, since the fault is this process's and not the file's.
fn out_of_memory() -> io::Error {
    io::Error::other(Error::invalid(
        "there is no memory for its zstd window; \
         raise this process's limit, or compress the file again with a shorter window",
    ))
}

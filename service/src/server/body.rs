//! A request's body, whose length is known before any of it is read.

use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::extract::{FromRequest, Request};
use axum::http::{StatusCode, header};
use http_body_util::BodyExt;
use tokio::fs::File;
use tokio::io::AsyncWriteExt;
use tokio::time::timeout;

use super::refusal::Refusal;

/// A client that sends nothing for so long has gone.
pub const PATIENCE: Duration = Duration::from_secs(30);
/// The rest of a refused body is thrown away for so long. A sender that is cut off at once may never read the reason.
const LINGER: Duration = Duration::from_secs(2);

pub struct Incoming {
    pub length: u64,
    body: Body,
    /// What has arrived and is not yet taken.
    pending: Bytes,
    /// Whether more is on its way. A client that expects `100 Continue` sends nothing until the body is asked for.
    is_flowing: bool,
}

impl<S: Sync> FromRequest<S> for Incoming {
    type Rejection = Refusal;

    async fn from_request(request: Request, _: &S) -> Result<Self, Refusal> {
        let headers = request.headers();
        let length = headers.get(header::CONTENT_LENGTH).and_then(|value| value.to_str().ok()?.parse().ok());
        let length =
            length.ok_or_else(|| Refusal::new(StatusCode::LENGTH_REQUIRED, "the request needs a `Content-Length`"))?;
        let is_flowing = !headers.contains_key(header::EXPECT);
        Ok(Self { length, body: request.into_body(), pending: Bytes::new(), is_flowing })
    }
}

impl Incoming {
    /// At least one byte, and at most so many.
    async fn next(&mut self, most: u64) -> Result<Bytes, Refusal> {
        while self.pending.is_empty() {
            self.is_flowing = false;
            let frame = timeout(PATIENCE, self.body.frame()).await.ok().flatten().and_then(Result::ok);
            self.pending =
                frame.ok_or_else(|| Refusal::malformed("the body stopped short"))?.into_data().unwrap_or_default();
            self.is_flowing = true;
        }
        Ok(self.pending.split_to(most.min(self.pending.len() as u64) as usize))
    }

    /// Adds the next so many bytes to `bytes`.
    pub async fn read(&mut self, count: u64, bytes: &mut Vec<u8>) -> Result<(), Refusal> {
        let end = bytes.len() as u64 + count;
        while (bytes.len() as u64) < end {
            bytes.extend_from_slice(&self.next(end - bytes.len() as u64).await?);
        }
        Ok(())
    }

    /// Adds the next so many bytes to a file. The caller flushes it, whatever comes of this.
    pub async fn copy(&mut self, mut count: u64, file: &mut File) -> Result<(), Refusal> {
        while count > 0 {
            let bytes = self.next(count).await?;
            file.write_all(&bytes).await?;
            count -= bytes.len() as u64;
        }
        Ok(())
    }
}

impl Drop for Incoming {
    fn drop(&mut self) {
        if self.is_flowing {
            let mut body = std::mem::take(&mut self.body);
            tokio::spawn(timeout(LINGER, async move { while let Some(Ok(_)) = body.frame().await {} }));
        }
    }
}

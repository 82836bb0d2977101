//! `/v1/keys`.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode, header};
use tokio::io::AsyncWriteExt;
use tokio::sync::MutexGuard;
use tokio::task::block_in_place;

use super::Service;
use super::access::ClientName;
use super::body::Incoming;
use super::budget::lock;
use super::refusal::Refusal;
use super::store::{Client, KEYS, KeySlot, ReadyKeys, Stored, open_keys};
use crate::protocol::{KeyState, KeyStatus};

fn status_of(slot: &KeySlot) -> KeyStatus {
    let length = slot.file().map_or(0, |file| file.bytes);
    match slot {
        KeySlot::Absent | KeySlot::Unusable(_) => {
            KeyStatus { state: KeyState::Absent, received: 0, length: 0, key: None }
        }
        // A file that was whole but not yet checked when the server stopped needs one more request.
        KeySlot::Partial(file) => {
            let received = fs::metadata(&file.path).map_or(0, |file| file.len()).min(length - 1);
            KeyStatus { state: KeyState::Partial, received, length, key: None }
        }
        KeySlot::Ready(keys) => {
            KeyStatus { state: KeyState::Ready, received: length, length, key: Some(keys.holder.owner.key.clone()) }
        }
    }
}

pub async fn status(State(service): State<Arc<Service>>, name: ClientName) -> Json<KeyStatus> {
    Json(status_of(&service.store.client(&name).map(|client| lock(&client.keys).clone()).unwrap_or_default()))
}

async fn take_turn(client: &Client) -> MutexGuard<'_, ()> {
    client.wanted.send_replace(());
    client.turn.lock().await
}

/// The caller has the turn.
fn forget(client: &Client) {
    std::mem::take(&mut *lock(&client.keys)).file().into_iter().for_each(Stored::remove);
}

pub async fn delete(State(service): State<Arc<Service>>, name: ClientName) -> StatusCode {
    if let Some(client) = service.store.client(&name) {
        let _turn = take_turn(&client).await;
        forget(&client);
    }
    StatusCode::NO_CONTENT
}

/// Where a body of so many bytes starts, and the length of its file.
fn range(headers: &HeaderMap, bytes: u64) -> Option<(u64, u64)> {
    let Some(range) = headers.get(header::CONTENT_RANGE) else { return Some((0, bytes)) };
    let (first, rest) = range.to_str().ok()?.strip_prefix("bytes ")?.split_once('-')?;
    let (last, length) = rest.split_once('/')?;
    let [first, last, length] = [first.parse::<u64>().ok()?, last.parse().ok()?, length.parse().ok()?];
    (last < length && last.checked_sub(first)? + 1 == bytes).then_some((first, length))
}

pub async fn upload(
    State(service): State<Arc<Service>>,
    name: ClientName,
    headers: HeaderMap,
    body: Incoming,
) -> Result<(StatusCode, Json<KeyStatus>), Refusal> {
    service.require_open()?;
    let unfit = || Refusal::malformed("`Content-Range` must be `bytes FIRST-LAST/LENGTH`, and fit `Content-Length`");
    let (first, length) = range(&headers, body.length).ok_or_else(unfit)?;
    if !service.key_sizes.contains(&length) {
        let [few, all] = [0, 1].map(|form| service.key_sizes[form]);
        let sizes = if few == all { all.to_string() } else { format!("{all} or, with `--few`, {few}") };
        let reason = format!("the evaluation keys of this bundle have {sizes} bytes, not {length}");
        return Err(if length > all { Refusal::too_large(reason) } else { Refusal::malformed(reason) });
    }
    // In a task of its own it ends in order, even if the connection drops.
    tokio::spawn(receive(service, name, first, length, body)).await.map_err(Refusal::failed)?
}

async fn receive(
    service: Arc<Service>,
    name: ClientName,
    first: u64,
    length: u64,
    mut body: Incoming,
) -> Result<(StatusCode, Json<KeyStatus>), Refusal> {
    let client = service.store.client_or_new(&name);
    let _turn = take_turn(&client).await;
    let mut wanted = client.wanted.subscribe();
    let slot = lock(&client.keys).clone();
    let held = status_of(&slot);
    let part = match slot {
        KeySlot::Ready(_) => return Err(Refusal::conflict("this client has keys here; delete them first")),
        KeySlot::Partial(part) if held.length == length && first <= held.received => part,
        _ if first > 0 => {
            let received = if held.length == length { held.received } else { 0 };
            return Err(Refusal::conflict(format!("the server has {received} bytes of these keys, not {first}")));
        }
        old => {
            drop(old);
            forget(&client);
            let room = service.store.room(&name, length)?;
            fs::create_dir_all(&client.folder)?;
            let part = Arc::new(Stored { path: client.folder.join(format!("{length}.part")), bytes: length, room });
            fs::File::create(&part.path)?;
            *lock(&client.keys) = KeySlot::Partial(part.clone());
            part
        }
    };

    let mut file = tokio::fs::File::options().append(true).open(&part.path).await?;
    file.set_len(first).await?;
    let count = body.length;
    let copied = tokio::select! {
        copied = body.copy(count, &mut file) => copied,
        _ = wanted.changed() => Err(Refusal::conflict("a later request of this client has taken over")),
    };
    let flushed = file.flush().await;
    copied.and(Ok(flushed?))?;
    if first + count < length {
        return Ok((StatusCode::ACCEPTED, Json(status_of(&KeySlot::Partial(part)))));
    }

    file.sync_all().await?;
    let ready =
        KeySlot::Ready(block_in_place(|| accept(&service, &client, &part)).inspect_err(|_| forget(&client))?.into());
    tracing::info!(client = name.as_str(), bytes = length, "keys stored");
    *lock(&client.keys) = ready.clone();
    Ok((StatusCode::CREATED, Json(status_of(&ready))))
}

/// Checks a whole file, and gives it its name in a way that outlives a power cut.
fn accept(service: &Service, client: &Client, part: &Stored) -> Result<ReadyKeys, Refusal> {
    let (source, mut keys) = open_keys(&service.bundle.spec, &part.path).map_err(Refusal::unusable)?;
    keys.verify(service.terms.derives_keys).map_err(Refusal::unusable)?;
    let path = client.folder.join(KEYS);
    fs::rename(&part.path, &path)?;
    let sync = |folder: &Path| fs::File::open(folder)?.sync_all();
    client.folder.ancestors().take(2).try_for_each(sync).inspect_err(|_| _ = fs::remove_file(&path))?;
    Ok(ReadyKeys { file: service.store.counted(client, path, source.size()), source, holder: keys.holder })
}

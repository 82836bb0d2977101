/** Takes one job through the server, and leaves nothing of it there. */

import { retry } from "./retry.js";
import { isCount, randomName, Transient, type Call } from "./server.js";
import type { Bytes, Watch } from "./types.js";
import type { Account } from "./upload.js";

/** How long the server holds a request for an unfinished job, and so how often progress shows. */
const WAIT_SECONDS = 1;
/** The server forgets a job by itself in the end, so its deletion is not worth a long wait. */
const DELETE_SECONDS = 3;
const STATES = ["queued", "loading_keys", "running"] as const;

interface Unfinished {
  state: (typeof STATES)[number];
  done: number;
  total: number;
}

/**
 * Gives the encrypted result. When this settles, every request about the job is over, so none can depend on what
 * decryption finds. `restoreKeys` is called if the server has lost the keys.
 */
export async function runJob(
  { server, identifier, patience }: Account,
  body: Blob,
  restoreKeys: () => Promise<void>,
  watch: Watch,
): Promise<Bytes> {
  const path = `v1/jobs/${randomName()}`;
  const onBytes = (done: number, total: number) => watch.onProgress?.({ stage: "receiving", done, total });
  const call = (own: Pick<Call, "method" | "accepts" | "body">) =>
    server.call({ ...own, path: `${path}?wait=${WAIT_SECONDS}`, identifier, signal: watch.signal, onBytes });
  const submit = () => {
    watch.onProgress?.({ stage: "sending", done: 0, total: body.size });
    return call({ method: "PUT", accepts: [200, 202, 409], body });
  };
  const ask = () => call({ method: "GET", accepts: [200, 202, 404] });

  let mayHaveArrived = false;
  const attempt = async (advanced: () => void) => {
    let answered = mayHaveArrived ? await ask() : undefined;
    mayHaveArrived = true;
    if (answered === undefined || answered.status === 404) {
      answered = await submit();
    }
    while (answered.status === 202) {
      const isState = (state: unknown) => STATES.some((own) => own === state);
      const { state, done, total } = server.read<Unfinished>(answered, {
        state: isState,
        done: isCount,
        total: isCount,
      });
      watch.onProgress?.({ stage: state, done, total });
      advanced();
      answered = await ask();
    }
    if (answered.status === 409) {
      await restoreKeys();
    }
    // A restart has lost the job or the keys, or an earlier submission arrived late.
    if (answered.status !== 200) {
      throw new Transient(server.refusal(answered).message, answered.status);
    }
    return answered.bytes;
  };

  try {
    return await retry(patience, watch, attempt);
  } finally {
    const signal = AbortSignal.timeout(1000 * DELETE_SECONDS);
    const remove = () => server.call({ method: "DELETE", path, accepts: [204], identifier, signal });
    await retry(Math.min(patience, DELETE_SECONDS), { signal }, remove).catch(() => undefined);
  }
}

/** Brings the evaluation keys to the server, from wherever an earlier upload stopped. */

import { retry } from "./retry.js";
import { isCount, Transient, type Answered, type Call, type Server } from "./server.js";
import type { Watch } from "./types.js";

/** Progress shows only between parts, so they start small, and grow while each takes less than a second. */
const FIRST_PART = 1 << 18;
const LARGEST_PART = 1 << 25;
const QUICK_MS = 1000;

/** One client of one server. */
export interface Account {
  server: Server;
  identifier: string;
  /** In seconds. */
  patience: number;
}

interface State {
  state: "absent" | "partial" | "ready";
  received: number;
  length: number;
  key?: string;
}

/** Gives the number of bytes that it had to send. */
export async function upload(account: Account, keys: Blob, fingerprint: string, watch: Watch): Promise<number> {
  const { server, identifier, patience } = account;
  const call = (own: Pick<Call, "method" | "accepts" | "headers" | "body">) =>
    server.call({ ...own, path: "v1/keys", identifier, signal: watch.signal });
  const read = (answered: Answered) =>
    server.read<State>(answered, {
      state: (state) => typeof state === "string",
      received: isCount,
      length: isCount,
    });

  let first: number | undefined;
  let furthest = 0;
  return retry(patience, watch, async (advanced) => {
    const known = read(await call({ method: "GET", accepts: [200] }));
    if (known.state === "ready" && known.key === fingerprint) {
      return keys.size - (first ?? keys.size);
    }
    if (known.state === "ready") {
      await call({ method: "DELETE", accepts: [204] });
    }
    let from =
      known.state === "partial" && known.length === keys.size && known.received < keys.size ? known.received : 0;
    first = Math.min(first ?? from, from);
    let size = FIRST_PART;
    while (from < keys.size) {
      if (from > furthest) {
        furthest = from;
        advanced();
      }
      watch.onProgress?.({ stage: "sending_keys", done: from, total: keys.size });
      const to = Math.min(from + size, keys.size);
      const headers = { "Content-Range": `bytes ${from}-${to - 1}/${keys.size}` };
      const start = performance.now();
      const accepts = [to === keys.size ? 201 : 202, 409];
      const answered = await call({ method: "PUT", accepts, headers, body: keys.slice(from, to) });
      // Another connection has taken over, or the server has restarted. It will say where it stands.
      if (answered.status === 409) {
        throw new Transient(server.refusal(answered).message, answered.status);
      }
      size = performance.now() - start < QUICK_MS ? Math.min(2 * size, LARGEST_PART) : size;
      from = to;
    }
    watch.onProgress?.({ stage: "sending_keys", done: keys.size, total: keys.size });
    return keys.size - first;
  });
}

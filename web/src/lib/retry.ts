/** When to try again, and when to give up. */

import { CerError } from "./errors.js";
import { Transient } from "./server.js";
import type { Watch } from "./types.js";

const FIRST_PAUSE_MS = 100;
const LONGEST_PAUSE_MS = 5000;
/** Of those that the server asks for. */
const LONGEST_ASKED_MS = 60_000;

/**
 * Calls `attempt` until it returns. It gives up after `patience` seconds of transient failures, counted anew whenever
 * the attempt reports that it has `advanced`. A server that says that it is busy is waited for without limit.
 */
export async function retry<T>(
  patience: number,
  { onProgress, signal }: Watch,
  attempt: (advanced: () => void) => Promise<T>,
): Promise<T> {
  let failingSince: number | undefined;
  let pause = FIRST_PAUSE_MS;
  const advanced = () => {
    failingSince = undefined;
    pause = FIRST_PAUSE_MS;
  };
  for (;;) {
    try {
      return await attempt(advanced);
    } catch (fault) {
      if (!(fault instanceof Transient)) {
        throw fault;
      }
      failingSince = fault.status === 429 ? undefined : (failingSince ?? performance.now());
      if (failingSince !== undefined && performance.now() - failingSince >= 1000 * patience) {
        throw new CerError("unreachable", fault.message);
      }
      onProgress?.({ stage: "retrying", done: 0, total: 0, reason: fault.message });
      // Clients that were turned away together do not come back together.
      await sleep(Math.max(Math.min(fault.retryAfterMs, LONGEST_ASKED_MS), pause) * (1 + Math.random() / 4), signal);
      pause = Math.min(2 * pause, LONGEST_PAUSE_MS);
    }
  }
}

function sleep(milliseconds: number, signal: AbortSignal | undefined): Promise<void> {
  return new Promise((resolve, reject) => {
    signal?.throwIfAborted();
    const stop = () => {
      clearTimeout(timer);
      reject(signal?.reason as Error);
    };
    const timer = setTimeout(() => {
      signal?.removeEventListener("abort", stop);
      resolve();
    }, milliseconds);
    signal?.addEventListener("abort", stop);
  });
}

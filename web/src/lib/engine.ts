/** Runs steps in a worker, one at a time. The worker starts when it is needed, and is ended to stop a step. */

import { CerError } from "./errors.js";
import type { Reply, Request, Steps } from "./steps.js";
import { Turns } from "./turns.js";
import type { Bytes, Stage, Watch } from "./types.js";

/** A worker, of a browser or of Node. */
export interface Thread {
  post(request: Request): void;
  /** An idle thread does not keep a process alive. */
  idle(): void;
  end(): void;
}

export type Spawn = (onReply: (reply: Reply) => void) => Thread;

export class Engine {
  readonly #turns = new Turns();
  #thread: Thread | undefined;
  #onReply: ((reply: Reply) => void) | undefined;

  constructor(
    private readonly spawn: Spawn,
    private readonly client: Bytes,
  ) {}

  run<S extends keyof Steps>(
    step: S,
    args: Parameters<Steps[S]>,
    stage: Stage = "reading",
    watch: Watch = {},
  ): Promise<ReturnType<Steps[S]>> {
    const request = { client: this.client, step, args };
    return this.#turns.take(() => this.#call(request, stage, watch), watch.signal) as Promise<ReturnType<Steps[S]>>;
  }

  /** Frees the worker and its memory, once the steps that were asked for are done. */
  close(): Promise<void> {
    return this.#turns.take(() => {
      this.#end();
      return Promise.resolve();
    });
  }

  async #call(request: Request, stage: Stage, { onProgress, signal }: Watch): Promise<unknown> {
    onProgress?.({ stage, done: 0, total: 0 });
    signal?.throwIfAborted();
    const settled = new AbortController();
    try {
      return await new Promise((resolve, reject) => {
        const stop = (reason: Error) => {
          this.#end();
          reject(reason);
        };
        signal?.addEventListener("abort", () => stop(signal.reason as Error), { signal: settled.signal });
        this.#onReply = (reply) => {
          if (reply.kind === "done") {
            resolve(reply.value);
          } else if (reply.kind === "refused") {
            reject(new CerError("invalid", reply.message));
          } else if (reply.kind === "crashed") {
            stop(new CerError("internal", reply.message));
          } else {
            try {
              onProgress?.({ stage, done: reply.done, total: reply.total });
            } catch (error) {
              stop(error as Error);
            }
          }
        };
        this.#started().post(request);
      });
    } finally {
      settled.abort();
      this.#onReply = undefined;
      this.#thread?.idle();
    }
  }

  #started(): Thread {
    if (this.#thread) {
      return this.#thread;
    }
    // A thread that was ended may still deliver what it had posted, which is no answer to a later step.
    const thread = this.spawn((reply) => this.#thread === thread && this.#onReply?.(reply));
    return (this.#thread = thread);
  }

  #end(): void {
    this.#thread?.end();
    this.#thread = undefined;
  }
}

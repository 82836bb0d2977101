/** Runs tasks one at a time, in the order in which they come. */
export class Turns {
  #last: Promise<unknown> = Promise.resolve();

  /** A task whose signal is aborted while it waits is rejected at once, and never starts. */
  take<T>(task: () => Promise<T>, signal?: AbortSignal): Promise<T> {
    return new Promise((resolve, reject) => {
      signal?.throwIfAborted();
      const leave = () => reject(signal?.reason as Error);
      signal?.addEventListener("abort", leave);
      this.#last = this.#last.then(() => {
        signal?.removeEventListener("abort", leave);
        return signal?.aborted ? undefined : task().then(resolve, reject);
      });
    });
  }
}

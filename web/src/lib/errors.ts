import type { Result } from "./types.js";

export type ErrorCode =
  /** Data, a key, a result, `client.json` or an option was refused here. */
  | "invalid"
  /** The parameters are those of a test ring. */
  | "insecure"
  /** `client.json` is not the one that the keys or the connection were made for. */
  | "changed"
  /** The server wants a token, or another one. */
  | "unauthorized"
  /** The server refused or failed, or its answer is not that of `cer serve`. */
  | "server"
  | "unreachable"
  /** The keys could not be read or kept. */
  | "storage"
  | "flagged"
  | "internal";

export class CerError extends Error {
  override name = "CerError";

  constructor(
    readonly code: ErrorCode,
    message: string,
    options?: ErrorOptions,
  ) {
    super(message, options);
  }
}

/** Some values are not to be trusted. `result` has the sound ones. The server must not learn of this error. */
export class FlaggedError<R extends Result = Result> extends CerError {
  override name = "FlaggedError";

  constructor(
    message: string,
    readonly result: R,
  ) {
    super("flagged", message);
  }
}

export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}

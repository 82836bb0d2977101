/** The values that go into the package and come out of it. */

export type Bytes = Uint8Array<ArrayBuffer>;

/** A number, the name of a category, or `null` for a missing value. */
export type Cell = number | string | boolean | null;

/** Nested lists, or a table as a list of records. */
export type Values = Cell | readonly Values[] | readonly Readonly<Record<string, Cell>>[];

/** Numbers in row-major order. */
export interface Tensor {
  shape: readonly number[];
  data: ArrayLike<number>;
}

/** `part` picks a sheet, columns or a tensor, as what follows the colon in `FILE:PART` does for the command. */
export interface FilePart {
  file: File;
  part?: string;
}

/** One more leading axis than an input declares holds samples. A file's name says its format. */
export type Data = Values | Tensor | File | FilePart;

export type Inputs = Readonly<Record<string, Data>>;

/** What one element of an input may be. */
export interface Field {
  lo: number;
  hi: number;
  /** The element is `lo` plus a multiple of this, unless it is 0. */
  step: number;
  /** The categories, if the element is text. */
  names: string[];
  /** Whether the program says what a missing value stands for. */
  optional: boolean;
}

export interface InputInfo {
  name: string;
  /** A public input is sent unencrypted. */
  secret: boolean;
  /** Of one sample, or of one row of a general client's table. */
  shape: number[];
  /** A name for each place on the last axis, or none. */
  columns: string[];
  /** The ends of the range, over all elements. */
  lo: number;
  hi: number;
  /** One for each element of a scalar or a short vector, and otherwise none. */
  fields: Field[];
}

export interface OutputInfo {
  name: string;
  shape: number[];
  /** The most that a value which is not flagged can be off. */
  within: number;
}

/** The ground on which each output is within its `within`. */
export type Ground = "analysed" | "calibrated" | "none" | "unguarded";

/** What `client.json` says. */
export interface Model {
  /** It changes with any value in the file. */
  checksum: string;
  inputs: InputInfo[];
  outputs: OutputInfo[];
  /** Whether the parameters keep 128-bit security. */
  secure: boolean;
  logN: number;
  promise: Ground;
  warnings: string[];
}

/** The bytes of `secret.key`, `public.key` and `eval.keys`. */
export interface Keys {
  secret: Bytes;
  public: Bytes;
  eval: Blob;
}

export interface Output extends OutputInfo {
  /** In row-major order, with NaN where a value is flagged. */
  data: Float64Array;
  /** Whether the first axis is that of the samples. */
  stacked: boolean;
}

/** One output of one sample that is not to be trusted. */
export interface Flag {
  output: string;
  /** Counted from 0; `null` where the inputs had no axis of samples. */
  sample: number | null;
  /** `file:line:column` of each line whose guard was raised. */
  places: string[];
  reason: string;
  remedy: string;
}

export interface Result {
  outputs: Record<string, Output>;
  flags: Flag[];
  promise: Ground;
  warnings: string[];
}

export type Stage =
  | "reading"
  | "making_keys"
  | "sending_keys"
  | "encrypting"
  | "sending"
  | "queued"
  | "loading_keys"
  | "running"
  | "receiving"
  | "decrypting"
  | "retrying";

export interface Progress {
  stage: Stage;
  /** Keys, samples or bytes. In the queue, `total` is the number of jobs ahead. Elsewhere, 0 means that it is unknown. */
  done: number;
  total: number;
  /** Why it is retrying. */
  reason?: string;
}

export interface Watch {
  onProgress?: (progress: Progress) => void;
  /** Ends the work at once. The call then rejects with the signal's reason. */
  signal?: AbortSignal;
}

export interface DecryptOptions extends Watch {
  /** Adds noise for so many bits of statistical security, so that the outputs can be shared without betraying the key. */
  flood?: number;
  /** Leaves flagged values as they came in the `FlaggedError`, and not as NaN. */
  keepFlagged?: boolean;
}

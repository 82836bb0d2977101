/** The worker's side: each request is one call into WebAssembly. */

import type { Posted } from "./data.js";
import { messageOf } from "./errors.js";
import type { Bytes, Keys, Model, Output, Result } from "./types.js";
import { Client, Inputs, type Host } from "./wasm/cer_web.js";

export interface Request {
  /** The bytes of `client.json`. */
  client: Bytes;
  step: keyof Steps;
  args: unknown[];
}

export type Reply =
  | { kind: "progress"; done: number; total: number }
  | { kind: "done"; value: unknown }
  | { kind: "refused"; message: string }
  /** The module is in no state to go on. */
  | { kind: "crashed"; message: string };

type Described = Omit<Result, "outputs"> & { outputs: Omit<Output, "data">[]; broken: string | null };

/** Collects the files that a step writes. */
class Files implements Host {
  readonly #parts: Bytes[][] = [];

  constructor(readonly progress: Host["progress"]) {}

  append(file: number, bytes: Uint8Array): void {
    (this.#parts[file] ??= []).push(bytes.slice());
  }

  bytes(file: number): Bytes {
    const parts = this.#parts[file] ?? [];
    const whole = new Uint8Array(parts.reduce((sum, part) => sum + part.length, 0));
    let offset = 0;
    for (const part of parts) {
      whole.set(part, offset);
      offset += part.length;
    }
    return whole;
  }
}

function inputsOf(posted: Posted[]): Inputs {
  const inputs = new Inputs();
  for (const data of posted) {
    if (data.kind === "file") {
      inputs.file(data.input, data.name, data.part, data.bytes);
    } else if (data.kind === "tensor") {
      inputs.tensor(data.input, data.shape, data.data);
    } else {
      inputs.json(data.input, data.text);
    }
  }
  return inputs;
}

export class Steps {
  constructor(
    private readonly client: Client,
    private readonly files: Files,
  ) {}

  describe(): Model {
    return JSON.parse(this.client.describe()) as Model;
  }

  requireSecure(): void {
    this.client.requireSecure();
  }

  keygen(few: boolean): Keys {
    const { files } = this;
    // The evaluation keys can be very large. As blobs they are copied once, and a browser may move them to its disk.
    const parts: Blob[] = [];
    const append = (file: number, bytes: Bytes) => {
      if (file === 2) {
        parts.push(new Blob([bytes]));
      } else {
        files.append(file, bytes);
      }
    };
    this.client.keygen(few, { append, progress: files.progress });
    return { secret: files.bytes(0), public: files.bytes(1), eval: new Blob(parts) };
  }

  fingerprint(secret: Bytes): string {
    return this.client.fingerprint(secret);
  }

  check(inputs: Posted[]): number {
    return this.client.check(inputsOf(inputs));
  }

  publicInputs(inputs: Posted[]): Bytes {
    return this.client.publicInputs(inputsOf(inputs)) as Bytes;
  }

  encrypt(key: Bytes, inputs: Posted[], mostBytes: number): Bytes {
    this.client.encrypt(key, inputsOf(inputs), mostBytes, this.files);
    return this.files.bytes(0);
  }

  /** `broken` is the message for the flags, if there are any. */
  decrypt(
    secret: Bytes,
    file: Bytes,
    flood: number | undefined,
    keepFlagged: boolean,
  ): [Result, broken: string | null] {
    const described = this.client.decrypt(secret, file, flood, keepFlagged, this.files);
    const { outputs, broken, ...rest } = JSON.parse(described) as Described;
    const filled = outputs.map((output, at) => ({ ...output, data: new Float64Array(this.files.bytes(at).buffer) }));
    return [{ ...rest, outputs: Object.fromEntries(filled.map((output) => [output.name, output])) }, broken];
  }
}

/** `ready` settles when the module is loaded. */
export async function answer(ready: Promise<unknown>, request: Request, reply: (reply: Reply) => void): Promise<void> {
  try {
    await ready;
  } catch (error) {
    reply({ kind: "crashed", message: `cannot load the WebAssembly module: ${messageOf(error)}` });
    return;
  }
  let client: Client | undefined;
  try {
    client = new Client(request.client);
    const steps = new Steps(client, new Files((done, total) => reply({ kind: "progress", done, total })));
    reply({ kind: "done", value: (steps[request.step] as (...args: unknown[]) => unknown)(...request.args) });
  } catch (error) {
    // The module throws its refusals as strings. All else is a panic, or memory that ran out.
    if (typeof error !== "string") {
      reply({ kind: "crashed", message: `the client failed, perhaps for lack of memory: ${messageOf(error)}` });
      return;
    }
    reply({ kind: "refused", message: error });
  }
  client?.free();
}

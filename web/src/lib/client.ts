/** The client's steps on bytes, with no server. */

import { post } from "./data.js";
import { Engine, type Spawn } from "./engine.js";
import { CerError, FlaggedError, messageOf } from "./errors.js";
import type { DecryptOptions, Inputs, Keys, Model, Result, Watch, Bytes } from "./types.js";

/** Twice this is the largest array in a browser. */
export const ROOM_BYTES = 2 ** 30;

export interface ClientOptions {
  /** Takes the parameters of `cer compile --insecure-test-ring`, which protect nothing. */
  insecureTestRing?: boolean;
}

export interface KeygenOptions extends Watch {
  /** Makes the smaller keys of `cer keygen --few`, from which a server derives the rest. */
  few?: boolean;
}

export interface EncryptOptions extends Watch {
  /** Samples that would take about twice as much or more are refused before they are encrypted. The default is 1 GiB. */
  roomBytes?: number;
}

export class Client {
  private constructor(
    private readonly engine: Engine,
    readonly model: Model,
    /** The bytes of `client.json`. */
    readonly json: Bytes,
  ) {}

  /** @internal */
  static async load(spawn: Spawn, source: string | Uint8Array, options: ClientOptions): Promise<Client> {
    const json = typeof source === "string" ? new TextEncoder().encode(source) : new Uint8Array(source);
    const engine = new Engine(spawn, json);
    try {
      const model = await engine.run("describe", []);
      if (options.insecureTestRing !== true) {
        await engine.run("requireSecure", []).catch(insecure);
      }
      return new Client(engine, model, json);
    } catch (error) {
      await engine.close();
      throw error;
    }
  }

  keygen(options: KeygenOptions = {}): Promise<Keys> {
    return this.engine.run("keygen", [options.few === true], "making_keys", options);
  }

  /** What `cer inspect` prints for each file that belongs to this secret key. It says nothing of the key. */
  fingerprint(secretKey: Uint8Array): Promise<string> {
    return this.engine.run("fingerprint", [copy(secretKey)]);
  }

  /** Reads secret inputs and checks their ranges as `encrypt` does, with no key. Gives the number of samples. */
  async check(inputs: Inputs, watch: Watch = {}): Promise<number> {
    return this.engine.run("check", [await post(inputs)], "reading", watch);
  }

  /** Gives a file for `cer run`. Under the secret key it is half as large as under the public one. */
  async encrypt(key: Uint8Array, inputs: Inputs, options: EncryptOptions = {}): Promise<Bytes> {
    const { roomBytes = ROOM_BYTES } = options;
    return this.engine.run("encrypt", [copy(key), await post(inputs), roomBytes], "encrypting", options);
  }

  /** Checks public inputs, and gives the JSON that follows the ciphertexts in a job. With none, it is empty. */
  async publicInputs(inputs: Inputs, watch: Watch = {}): Promise<Bytes> {
    const posted = await post(inputs);
    return posted.length === 0 ? new Uint8Array() : this.engine.run("publicInputs", [posted], "reading", watch);
  }

  /** Rejects with a `FlaggedError` if any value is not to be trusted. */
  async decrypt(secretKey: Uint8Array, file: Uint8Array, options: DecryptOptions = {}): Promise<Result> {
    const { flood, keepFlagged = false } = checked(options);
    const step = this.engine.run("decrypt", [copy(secretKey), copy(file), flood, keepFlagged], "decrypting", options);
    const [result, broken] = await step;
    if (broken !== null) {
      throw new FlaggedError(broken.replace(/^error: /, ""), result);
    }
    return result;
  }

  /** Ends the worker, which holds a copy of the last key. A later call starts another. */
  close(): Promise<void> {
    return this.engine.close();
  }
}

/** @internal */
export function checked(options: DecryptOptions): DecryptOptions {
  const { flood, keepFlagged } = options;
  // On its way into WebAssembly, any other number would silently become a 32-bit one.
  if (flood !== undefined && flood >>> 0 !== flood) {
    throw new CerError("invalid", `\`flood\` must be a whole number of bits, not ${flood}`);
  }
  if (flood !== undefined && keepFlagged) {
    throw new CerError("invalid", "a flood does not hide flagged values, so it cannot go with `keepFlagged`");
  }
  return options;
}

/** A view would take all of its buffer to the worker. */
function copy(bytes: Uint8Array): Bytes {
  if (!(bytes instanceof Uint8Array)) {
    throw new CerError("invalid", "a key or a result must be a Uint8Array");
  }
  return new Uint8Array(bytes);
}

/** The step's advice is about the command's flag. */
function insecure(error: unknown): never {
  const [cause] = messageOf(error).split("\n");
  const help = "compile without `--insecure-test-ring`; in a test, give the option `insecureTestRing`";
  throw new CerError("insecure", `${cause ?? ""}\nhelp: ${help}`);
}

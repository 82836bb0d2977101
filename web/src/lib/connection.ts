/** The client's whole part against `cer serve`. */

import { checked, Client, ROOM_BYTES, type ClientOptions } from "./client.js";
import type { Spawn } from "./engine.js";
import { CerError, FlaggedError, messageOf } from "./errors.js";
import { runJob } from "./job.js";
import { retry } from "./retry.js";
import { isCount, parse, randomName, Server, Transient } from "./server.js";
import type { KeyStore, StoredKeys } from "./store.js";
import { Turns } from "./turns.js";
import type { Bytes, DecryptOptions, InputInfo, Inputs, Keys, Model, Result, Watch } from "./types.js";
import { upload } from "./upload.js";

const PATIENCE_SECONDS = 120;

export interface ConnectOptions extends ClientOptions, Watch {
  /** One of the server's `--tokens`. It goes to this address alone. */
  token?: string;
  /** For how many seconds a server that was reached once may fail to answer. The default is 120. */
  patience?: number;
}

/** All that travelled for one query. */
export interface Traffic {
  /** The bytes of evaluation keys that the server still lacked. */
  keyBytes: number;
  /** The encrypted inputs, as they were sent. */
  ciphertexts: Bytes;
  /** The JSON of the public inputs, which was sent unencrypted. */
  publicInputs: Bytes;
  resultBytes: number;
}

export interface Answer extends Result {
  traffic: Traffic;
}

export interface KeyInfo {
  /** Whether they were made for another `client.json`. */
  stale: boolean;
  /** `undefined` if they are stale. */
  fingerprint: string | undefined;
  secretBytes: number;
  evalBytes: number;
}

interface Terms {
  public_inputs: string[];
  derives_keys: boolean;
  most_job_bytes: number;
}

export class Connection {
  /** Keys are made, uploaded and forgotten by one call at a time. */
  readonly #turns = new Turns();

  private constructor(
    private readonly server: Server,
    private readonly store: KeyStore,
    private readonly patience: number,
    private readonly terms: Terms,
    readonly client: Client,
  ) {}

  /** @internal */
  static async open(spawn: Spawn, url: string, store: KeyStore, options: ConnectOptions): Promise<Connection> {
    const { token, patience = PATIENCE_SECONDS } = options;
    if (!(patience >= 0)) {
      throw new CerError("invalid", `\`patience\` must be a number of seconds, not ${patience}`);
    }
    const server = new Server(url, token);
    const [json, terms] = await retry(patience, options, () =>
      fetchModel(server, options).catch((fault: unknown) => {
        // An address that has never answered is more likely wrong than down.
        throw fault instanceof Transient && fault.status === 0 ? new CerError("unreachable", fault.message) : fault;
      }),
    );
    return new Connection(server, store, patience, terms, await Client.load(spawn, json, options));
  }

  get url(): string {
    return this.server.url;
  }

  get model(): Model {
    return this.client.model;
  }

  /** What each query must bring: the secret inputs, and the public ones that the server does not have. */
  get inputs(): InputInfo[] {
    return this.model.inputs.filter((input) => input.secret || this.terms.public_inputs.includes(input.name));
  }

  /**
   * Makes keys if there are none, uploads them if the server lacks them, encrypts, waits and decrypts. Rejects with a
   * `FlaggedError<Answer>` if any value is not to be trusted.
   */
  async query(inputs: Inputs, options: DecryptOptions = {}): Promise<Answer> {
    const { client, server, patience } = this;
    const { signal } = checked(options);
    // Bad data is refused before the long work on the keys.
    const [secret, open] = this.#split(inputs);
    await client.check(secret, options);
    const publicInputs = await client.publicInputs(open, options);

    const [json, terms] = await retry(patience, options, () => fetchModel(server, options));
    if (checksumOf(json) !== this.model.checksum || String(terms.public_inputs) !== String(this.terms.public_inputs)) {
      throw new CerError("changed", `${server.url} has changed its model since this connection was made`);
    }
    const keys = await this.#turns.take(() => this.#keys(terms, options), signal);
    const roomBytes = Math.min(terms.most_job_bytes, ROOM_BYTES);
    const ciphertexts = await client.encrypt(keys.secret, secret, { ...options, roomBytes });
    const body = new Blob([ciphertexts, publicInputs]);
    if (body.size > terms.most_job_bytes) {
      const cause = `this job has ${body.size} bytes, and the server takes ${terms.most_job_bytes}`;
      throw new CerError("invalid", `${cause}\nhelp: send fewer samples at a time`);
    }

    const account = { server, identifier: keys.identifier, patience };
    const fingerprint = await client.fingerprint(keys.secret);
    let keyBytes = 0;
    const sendKeys = async () => {
      const sent = await this.#turns.take(() => upload(account, keys.eval, fingerprint, options), signal);
      keyBytes += sent;
    };
    await sendKeys();
    const file = await runJob(account, body, sendKeys, options);

    // No request may follow this line: a server that learns whether decryption went well can learn the key.
    const traffic = { keyBytes, ciphertexts, publicInputs, resultBytes: file.length };
    try {
      return { ...(await client.decrypt(keys.secret, file, options)), traffic };
    } catch (error) {
      if (error instanceof FlaggedError) {
        throw new FlaggedError<Answer>(error.message, { ...(error as FlaggedError).result, traffic });
      }
      throw error;
    }
  }

  /** The stored keys, if there are any. It makes no request. */
  async keyInfo(): Promise<KeyInfo | undefined> {
    const keys = await stored(() => this.store.load());
    if (!keys) {
      return undefined;
    }
    const stale = this.#isStale(keys);
    const fingerprint = stale ? undefined : await this.client.fingerprint(keys.secret);
    return { stale, fingerprint, secretBytes: keys.secret.length, evalBytes: keys.eval.size };
  }

  /** Deletes the keys here for good, and asks the server to delete its part. Gives whether the server did. */
  forgetKeys(): Promise<boolean> {
    return this.#turns.take(async () => {
      // Keys that cannot be read must be removable too.
      const keys = await this.store.load().catch(() => undefined);
      await stored(() => this.store.remove());
      const identifier = keys?.identifier;
      if (!identifier) {
        return true;
      }
      const call = this.server.call({
        method: "DELETE",
        path: "v1/keys",
        accepts: [204],
        identifier,
        signal: undefined,
      });
      return call.then(
        () => true,
        () => false,
      );
    });
  }

  /** As `Client.close`. */
  close(): Promise<void> {
    return this.client.close();
  }

  /** The secret inputs and the public ones. */
  #split(inputs: Inputs): [Inputs, Inputs] {
    const wanted = this.inputs;
    const names = wanted.map(({ name }) => `\`${name}\``).join(", ");
    const given = Object.entries(inputs);
    const extra = given.find(([name]) => !wanted.some((input) => input.name === name));
    if (extra) {
      throw new CerError("invalid", `\`${extra[0]}\` is not one of the inputs that this server takes: ${names}`);
    }
    const missing = wanted.find(({ name }) => !Object.hasOwn(inputs, name));
    if (missing) {
      throw new CerError("invalid", `input \`${missing.name}\` is not given; this server takes ${names}`);
    }
    const pick = (secret: boolean) =>
      Object.fromEntries(given.filter(([name]) => wanted.some((own) => own.name === name && own.secret === secret)));
    return [pick(true), pick(false)];
  }

  async #keys(terms: Terms, watch: Watch): Promise<Keys & { identifier: string }> {
    let keys = await stored(() => this.store.load());
    if (!keys?.client || !keys.identifier) {
      const made = keys ?? (await this.client.keygen({ ...watch, few: terms.derives_keys }));
      // Keys for other parameters are refused here, before they are tied to this server.
      await this.client.fingerprint(made.secret);
      await stored(() => this.store.add({ ...made, client: this.client.json, identifier: randomName() }));
      // Another tab or process may have stored its own meanwhile.
      keys = await stored(() => this.store.load());
    }
    if (!keys?.client || !keys.identifier) {
      throw new CerError("storage", "the keys were not kept");
    }
    if (this.#isStale(keys)) {
      const cause = `the client.json of ${this.url} is not the one that these keys were made for`;
      throw new CerError("changed", `${cause}\nhelp: if you expect a new model, make new keys for it`);
    }
    return { ...keys, identifier: keys.identifier };
  }

  #isStale({ client }: StoredKeys): boolean {
    return client !== undefined && checksumOf(client) !== this.model.checksum;
  }
}

async function fetchModel(server: Server, { signal }: Watch): Promise<[Bytes, Terms]> {
  const get = (path: string) => server.call({ method: "GET", path, accepts: [200], signal });
  const terms = server.read<Terms>(await get("v1/model"), {
    public_inputs: (names) => Array.isArray(names) && names.every((name) => typeof name === "string"),
    derives_keys: (derives) => typeof derives === "boolean",
    most_job_bytes: isCount,
  });
  return [(await get("v1/client.json")).bytes, terms];
}

/** What a file states. The file in use has passed its check, so it is the one that any equal statement stands for. */
function checksumOf(json: Bytes): unknown {
  return parse(json)?.checksum;
}

async function stored<T>(act: () => Promise<T>): Promise<T> {
  try {
    return await act();
  } catch (cause) {
    throw new CerError("storage", `cannot read or keep the keys: ${messageOf(cause)}`, { cause });
  }
}

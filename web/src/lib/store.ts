/** Where a connection keeps its keys. */

import type { Bytes, Keys } from "./types.js";

/** Keys from `cer keygen` have neither of these until their first query. */
export interface StoredKeys extends Keys {
  /** The `client.json` that they were made for. */
  client?: Bytes;
  /** The client's name for the server, which is as secret as a password. */
  identifier?: string;
}

export interface KeyStore {
  load(): Promise<StoredKeys | undefined>;
  /** Stores the three keys together, and whatever else is lacking. It replaces nothing, and succeeds if nothing is lacking. */
  add(keys: Required<StoredKeys>): Promise<void>;
  remove(): Promise<void>;
}

/** Keys that last only as long as this object. */
export function memoryStore(): KeyStore {
  let held: StoredKeys | undefined;
  return {
    load: () => Promise.resolve(held),
    add(keys) {
      held ??= keys;
      return Promise.resolve();
    },
    remove() {
      held = undefined;
      return Promise.resolve();
    },
  };
}

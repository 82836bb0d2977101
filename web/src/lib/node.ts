/** The package in Node. */

import { Worker } from "node:worker_threads";

import { Client, type ClientOptions } from "./client.js";
import { Connection, type ConnectOptions } from "./connection.js";
import type { Spawn } from "./engine.js";
import { CerError } from "./errors.js";
import { folderStore } from "./folder-store.js";
import { serverUrl } from "./server.js";
import type { KeyStore } from "./store.js";

export * from "./common.js";
export { folderStore };

const spawn: Spawn = (onReply) => {
  // The process's own flags, such as `--input-type`, may not suit a worker.
  const worker = new Worker(new URL("./node-worker.js", import.meta.url), { execArgv: [] });
  worker.on("message", onReply);
  worker.on("error", (error) => onReply({ kind: "crashed", message: error.message }));
  return {
    post(request) {
      worker.ref();
      worker.postMessage(request);
    },
    idle: () => worker.unref(),
    end: () => void worker.terminate(),
  };
};

/** From the text or the bytes of a `client.json`. */
export function loadClient(json: string | Uint8Array, options: ClientOptions = {}): Promise<Client> {
  return Client.load(spawn, json, options);
}

/** `keys` is a folder, or another store. */
export async function connect(
  url: string | URL,
  options: ConnectOptions & { keys: string | KeyStore },
): Promise<Connection> {
  const keys = (options as Partial<typeof options> | undefined)?.keys;
  if (!keys) {
    throw new CerError("invalid", "the option `keys` is missing; give a folder, or `memoryStore()`");
  }
  return Connection.open(spawn, serverUrl(url), typeof keys === "string" ? folderStore(keys) : keys, options);
}

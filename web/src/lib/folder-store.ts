import { existsSync, openAsBlob } from "node:fs";
import { link, mkdir, mkdtemp, readFile, rename, rm, writeFile } from "node:fs/promises";
import { dirname, join, resolve } from "node:path";

import type { KeyStore } from "./store.js";

const SECRET = "secret.key";
const PUBLIC = "public.key";
const EVAL = "eval.keys";
const CLIENT = "client.json";
const IDENTIFIER = "client.id";
const PRIVATE = { mode: 0o600, flush: true };

/** Keys in a folder that only its owner can read, with the files of `cer query --keys`. */
export function folderStore(path: string): KeyStore {
  const folder = resolve(path);
  const at = (name: string) => join(folder, name);
  const has = (name: string) => existsSync(at(name));
  return {
    async load() {
      if (!has(SECRET)) {
        return undefined;
      }
      return {
        secret: await readFile(at(SECRET)),
        public: await readFile(at(PUBLIC)),
        eval: await openAsBlob(at(EVAL)),
        client: has(CLIENT) ? await readFile(at(CLIENT)) : undefined,
        identifier: has(IDENTIFIER) ? (await readFile(at(IDENTIFIER), "utf8")).trim() : undefined,
      };
    },

    async add(keys) {
      const isNew = !has(SECRET);
      await mkdir(dirname(folder), { recursive: true });
      const staged = await mkdtemp(join(isNew ? dirname(folder) : folder, ".cer-"));
      try {
        await writeFile(join(staged, CLIENT), keys.client, PRIVATE);
        await writeFile(join(staged, IDENTIFIER), keys.identifier + "\n", PRIVATE);
        if (isNew) {
          await writeFile(join(staged, SECRET), keys.secret, PRIVATE);
          await writeFile(join(staged, PUBLIC), keys.public, PRIVATE);
          await writeFile(join(staged, EVAL), keys.eval.stream(), PRIVATE);
          // A folder cannot be renamed onto one that has files, so only the first of several processes succeeds.
          await rename(staged, folder).catch((cause: unknown) => {
            if (!has(SECRET)) {
              throw new Error(`${path}: new keys need a folder that is empty or does not exist`, { cause });
            }
          });
          return;
        }
        for (const name of [CLIENT, IDENTIFIER]) {
          await link(join(staged, name), at(name)).catch((cause: unknown) => {
            if (!has(name)) {
              throw cause;
            }
          });
        }
      } finally {
        await rm(staged, { recursive: true, force: true });
      }
    },

    async remove() {
      // Without a secret key it is no folder of keys, and may be a bundle's.
      for (const name of has(SECRET) ? [CLIENT, IDENTIFIER, EVAL, PUBLIC, SECRET] : []) {
        await rm(at(name), { force: true });
      }
    },
  };
}

import type { KeyStore, StoredKeys } from "./store.js";

const DATABASE = "cer";
const TABLE = "keys";

/** Keys in this site's IndexedDB, under `name`. Any script of the site can read them. */
export function browserStore(name: string): KeyStore {
  return {
    load: () => transact("readonly", (table) => table.get(name) as IDBRequest<StoredKeys | undefined>),
    async add(keys) {
      try {
        await transact("readwrite", (table) => table.add(keys, name));
      } catch (error) {
        // Another tab was first.
        if (!(error instanceof DOMException && error.name === "ConstraintError")) {
          throw error;
        }
      }
    },
    remove: () => transact("readwrite", (table) => table.delete(name)),
  };
}

/** Settles only when the transaction is on the disk. */
async function transact<T>(mode: IDBTransactionMode, act: (table: IDBObjectStore) => IDBRequest<T>): Promise<T> {
  const database = await new Promise<IDBDatabase>((resolve, reject) => {
    const opening = indexedDB.open(DATABASE, 1);
    opening.onupgradeneeded = () => opening.result.createObjectStore(TABLE);
    opening.onsuccess = () => resolve(opening.result);
    opening.onerror = () => reject(opening.error ?? new Error("IndexedDB does not open"));
  });
  try {
    return await new Promise((resolve, reject) => {
      const transaction = database.transaction(TABLE, mode, { durability: "strict" });
      const request = act(transaction.objectStore(TABLE));
      transaction.oncomplete = () => resolve(request.result);
      transaction.onabort = () => reject(transaction.error ?? new Error("IndexedDB gave up"));
    });
  } finally {
    database.close();
  }
}

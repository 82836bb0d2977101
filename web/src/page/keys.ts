/** Shows the stored keys, and lets the user replace them. */

import type { Connection } from "../lib/browser.js";
import { find, listFacts, make } from "./dom.js";
import { sentence, size } from "./words.js";

const state = find("keys-state");
const forget = find("forget");

export async function showKeys(connection: Connection): Promise<void> {
  listFacts("keys-facts", []);
  let keys;
  try {
    keys = await connection.keyInfo();
  } catch (error) {
    offer(connection, sentence(error), "Delete these keys", true);
    return;
  }
  if (!keys) {
    offer(connection, "None yet. They are made in this browser when you first send, and kept for your next visit.");
  } else if (keys.stale) {
    const text = "The server's model has changed since your keys were made, so they will not be used for it.";
    offer(connection, `${text} If you expect a new model, make new keys.`, "Make new keys", true);
  } else {
    offer(connection, "They are kept in this browser, for this server alone.", "Delete these keys");
    listFacts("keys-facts", [
      ["Secret key", `${size(keys.secretBytes)}. It opens the results, and never leaves this browser.`],
      ["Evaluation keys", `${size(keys.evalBytes)}. With them the server can compute, but not read.`],
      ["Fingerprint", make("code", {}, keys.fingerprint ?? "")],
    ]);
  }
}

/** No result outlives its query on the server, so deleting the keys loses nothing but time. */
function offer(connection: Connection, text: string, action = "", isFault = false): void {
  state.textContent = text;
  state.className = isFault ? "notice bad" : "";
  forget.textContent = action;
  forget.hidden = action === "";
  forget.onclick = async () => {
    try {
      const isGone = await connection.forgetKeys();
      const rest = isGone ? "" : " The server did not confirm that it deleted its evaluation keys.";
      listFacts("keys-facts", []);
      offer(connection, `The old keys are deleted.${rest} New ones are made when you next send.`);
    } catch (error) {
      offer(connection, sentence(error), action, true);
    }
    find("keys-title").focus();
  };
}

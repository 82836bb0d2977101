import type { Progress, Stage } from "../lib/browser.js";
import { find } from "./dom.js";
import { counted, sentence, size } from "./words.js";

const STAGES: Record<Stage, string> = {
  reading: "Checking your data",
  making_keys: "Making your keys",
  sending_keys: "Sending the evaluation keys",
  encrypting: "Encrypting",
  sending: "Sending the encrypted data",
  queued: "Waiting for the server",
  loading_keys: "The server is loading your keys",
  running: "The server is computing",
  receiving: "Receiving the result",
  decrypting: "Decrypting",
  retrying: "Trying again",
};

/** Hides it, if there is none. */
export function showProgress(progress?: Progress): void {
  find("progress").hidden = !progress;
  const title = progress ? `${STAGES[progress.stage]}…` : "";
  // A screen reader speaks each change.
  if (find("stage").textContent !== title) {
    find("stage").textContent = title;
  }
  if (!progress) {
    return;
  }
  const { stage, done, total } = progress;
  const bar = find("bar", HTMLProgressElement);
  if (total === 0 || stage === "queued" || stage === "sending") {
    bar.removeAttribute("value");
  } else {
    bar.value = done / total;
  }
  find("amount").textContent = amount(progress);
}

function amount({ stage, done, total, reason }: Progress): string {
  if (total === 0) {
    return sentence(reason ?? "");
  }
  switch (stage) {
    case "queued":
      return `${counted(total, "job")} ahead`;
    case "sending":
      return size(total);
    case "sending_keys":
    case "receiving":
      return `${size(done)} of ${size(total)}`;
    default:
      return `${done} of ${total}`;
  }
}

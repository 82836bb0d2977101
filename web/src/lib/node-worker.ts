import { readFile } from "node:fs/promises";
import { parentPort } from "node:worker_threads";

import { answer, type Request } from "./steps.js";
import init from "./wasm/cer_web.js";

const ready = init({ module_or_path: readFile(new URL("./wasm/cer_web_bg.wasm", import.meta.url)) });

parentPort?.on("message", (request: Request) => {
  void answer(ready, request, (reply) => parentPort?.postMessage(reply));
});

import { answer, type Request } from "./steps.js";
import init from "./wasm/cer_web.js";

const ready = init({ module_or_path: new URL("./wasm/cer_web_bg.wasm", import.meta.url) });

addEventListener("message", (event: MessageEvent<Request>) => {
  void answer(ready, event.data, (reply) => postMessage(reply));
});

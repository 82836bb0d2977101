//! What goes back to JavaScript during a step: bytes, progress and faults.

use cer_bundle::Error;
use cer_bundle::files::Sink;
use wasm_bindgen::prelude::*;

#[wasm_bindgen(typescript_custom_section)]
const HOST: &str = "export interface Host {
    /** `bytes` is a view of the module's memory, and is valid only during the call. */
    append(file: number, bytes: Uint8Array): void;
    progress(done: number, total: number): void;
}";

#[wasm_bindgen]
extern "C" {
    #[wasm_bindgen(typescript_type = "Host")]
    pub type Host;

    #[wasm_bindgen(method)]
    pub fn append(this: &Host, file: usize, bytes: &[u8]);

    #[wasm_bindgen(method)]
    fn progress(this: &Host, done: usize, total: usize);
}

/// Its bytes leave the module as they are written, so keys may be larger than the module's memory.
pub struct File<'a> {
    host: &'a Host,
    number: usize,
}

impl Sink for File<'_> {
    fn append(&mut self, bytes: &[u8]) -> Result<(), Error> {
        self.host.append(self.number, bytes);
        Ok(())
    }
}

impl Host {
    pub fn file(&self, number: usize) -> File<'_> {
        File { host: self, number }
    }

    pub fn reporter(&self) -> impl Fn(usize, usize) + Sync {
        |done, total| self.progress(done, total)
    }
}

/// A refusal is thrown as a string, the command's message. Only a crash is thrown as an `Error`.
pub fn thrown<T>(step: impl FnOnce() -> anyhow::Result<T>) -> Result<T, String> {
    step().map_err(|error| format!("{error:#}"))
}

/// A panic would otherwise show only as `unreachable`.
#[wasm_bindgen(start)]
fn report_panics() {
    std::panic::set_hook(Box::new(|panic| wasm_bindgen::throw_str(&panic.to_string())));
}

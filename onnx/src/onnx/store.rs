//! The values of a model's tensors, from the model itself or from files in its folder.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeSet, HashMap};
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use cer_bundle::clear::Tensor;
use cer_bundle::clear::shape::checked_len;
use cer_bundle::host::require_memory;

use super::{Element, proto, quoted};

pub struct Store {
    /// Absent for a model in memory.
    folder: Option<PathBuf>,
    files: RefCell<BTreeSet<PathBuf>>,
    /// The size of the model and of `files`.
    bytes: Cell<u64>,
    external_bytes_read: Cell<u64>,
    /// By the address of the message, which stays where it is for the whole import.
    decoded: RefCell<HashMap<*const proto::Tensor, Arc<Tensor>>>,
    /// The strings that have been met, and the place of each. The first is empty, as padding is.
    words: RefCell<(Vec<String>, HashMap<String, usize>)>,
}

impl Store {
    pub fn new(folder: Option<PathBuf>, model_bytes: usize) -> Self {
        let bytes = Cell::new(model_bytes as u64);
        let (files, external_bytes_read, decoded, words) = Default::default();
        let store = Self { folder, bytes, files, external_bytes_read, decoded, words };
        store.word("");
        store
    }

    /// The number that stands for a string in tensors.
    pub fn word(&self, text: &str) -> f64 {
        let (words, places) = &mut *self.words.borrow_mut();
        *places.entry(text.into()).or_insert_with(|| {
            words.push(text.into());
            words.len() - 1
        }) as f64
    }

    pub fn words(&self, texts: &[Vec<u8>]) -> Vec<f64> {
        texts.iter().map(|text| self.word(&String::from_utf8_lossy(text))).collect()
    }

    pub fn text(&self, word: f64) -> String {
        self.words.borrow().0.get(word as usize).cloned().unwrap_or_default()
    }

    pub fn bytes(&self) -> u64 {
        self.bytes.get()
    }

    pub fn into_files(self) -> Vec<PathBuf> {
        self.files.into_inner().into_iter().collect()
    }

    pub fn tensor(&self, stored: &proto::Tensor) -> Result<Arc<Tensor>, String> {
        let address = std::ptr::from_ref(stored);
        if let Some(known) = self.decoded.borrow().get(&address) {
            return Ok(known.clone());
        }
        let tensor = self.decode(stored).map_err(|cause| format!("tensor {}: {cause}", quoted(&stored.name)))?;
        Ok(self.decoded.borrow_mut().entry(address).or_insert(Arc::new(tensor)).clone())
    }

    fn decode(&self, stored: &proto::Tensor) -> Result<Tensor, String> {
        let element = Element::from_code(stored.element.into())?;
        let shape: Result<Vec<_>, _> = stored.dims.iter().map(|&len| usize::try_from(len)).collect();
        let shape = shape.map_err(|_| "an axis has a negative length")?;
        let needed = checked_len(&shape)? * element.bytes();
        let numbers = |bytes: &[u8]| {
            if bytes.len() != needed {
                return Err(format!("shape {shape:?} needs {needed} bytes, but it has {}", bytes.len()));
            }
            require_memory((8 * needed / element.bytes()) as u64)?;
            let word = |bytes: &[u8]| bytes.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte));
            Ok(bytes.chunks_exact(element.bytes()).map(|bytes| element.value(word(bytes))).collect())
        };
        let data = match element {
            Element::Text => self.words(&stored.texts),
            _ if stored.is_external => numbers(&self.external(&stored.external, needed)?)?,
            _ if !stored.raw.is_empty() => numbers(&stored.raw)?,
            Element::F32 => stored.floats.iter().map(|&x| x.into()).collect(),
            Element::F64 => stored.doubles.clone(),
            Element::I64 => stored.int64s.iter().map(|&x| x as f64).collect(),
            Element::Int { bits: 32 | 64, signed: false } => stored.uint64s.iter().map(|&x| element.value(x)).collect(),
            _ => stored.int32s.iter().map(|&x| element.value(x as u64)).collect(),
        };
        Tensor::try_new(shape, data)
    }

    fn external(&self, fields: &[proto::Pair], needed: usize) -> Result<Vec<u8>, String> {
        let field = |key: &str| fields.iter().find(|field| field.key == key).map(|field| field.value.as_str());
        let number = |key: &str, default: u64| {
            field(key).map_or(Ok(default), |text| text.parse().map_err(|_| format!("its {key} is {}", quoted(text))))
        };
        let location = field("location").ok_or("it is external, but names no file")?;
        let offset = number("offset", 0)?;
        let length = number("length", needed as u64)?;
        let read = || {
            let path = self.locate(location)?;
            let unreadable = |error: std::io::Error| format!("cannot be read: {error}");
            let mut file = File::open(&path).map_err(unreadable)?;
            let size = file.metadata().map_err(unreadable)?.len();
            if length != needed as u64 {
                return Err(format!("is said to hold {length} bytes of it, and its shape needs {needed}"));
            }
            if offset.saturating_add(length) > size {
                return Err(format!("is cut short: it has {size} bytes, and {length} are needed from byte {offset}"));
            }
            if self.files.borrow_mut().insert(path) {
                self.bytes.set(self.bytes() + size);
            }
            // Tied weights may share their bytes, but a small model must not fill the memory that way.
            self.external_bytes_read.set(self.external_bytes_read.get() + length);
            if self.external_bytes_read.get() / 8 > self.bytes() {
                return Err("has the same bytes for too many tensors".into());
            }
            require_memory(length).map_err(|cause| format!("cannot be read: {cause}"))?;
            let mut bytes = vec![0; needed];
            file.seek(SeekFrom::Start(offset)).and_then(|_| file.read_exact(&mut bytes)).map_err(unreadable)?;
            Ok(bytes)
        };
        read().map_err(|cause: String| format!("its file {} {cause}", quoted(location)))
    }

    /// A model could otherwise copy any file that its user can read into the weights.
    fn locate(&self, location: &str) -> Result<PathBuf, String> {
        let folder = self.folder.as_ref().ok_or("can be found only if the model is given by its path")?;
        if !Path::new(location).components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir)) {
            return Err("is outside the model's folder".into());
        }
        let real = |path: &Path| path.canonicalize().map_err(|error| format!("cannot be read: {error}"));
        let path = real(&folder.join(location))?;
        if !path.starts_with(real(folder)?) {
            return Err("is a link that leads outside the model's folder; put the file itself there".into());
        }
        if path.is_file() { Ok(path) } else { Err("is not an ordinary file".into()) }
    }
}

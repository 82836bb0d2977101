//! Weights that stay in their own files, and are read only when they are needed.

use std::path::{Component, Path, PathBuf};

use serde::{Deserialize, Serialize, Serializer};

use crate::clear::{Tensor, shape};
use crate::{Domain, data, require};

/// The folder of a bundle where each such file is looked for, under its own name.
pub const WEIGHTS: &str = "weights";

/// One tensor of one file.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct MappedSource {
    /// A bundle stores its last part alone.
    #[serde(serialize_with = "file_name")]
    pub file: PathBuf,
    pub name: Option<String>,
    /// Of its elements, if the compiler read them. Otherwise any weights in the range will do.
    pub digest: Option<String>,
    /// The bundle that named the file, unless the user did.
    #[serde(skip)]
    pub bundle: Option<PathBuf>,
}

fn file_name<S: Serializer>(path: &Path, serializer: S) -> Result<S::Ok, S::Error> {
    Path::new(path.file_name().unwrap_or_default()).serialize(serializer)
}

impl MappedSource {
    pub fn read(&self) -> Result<Tensor, String> {
        self.require_trusted().map_err(|cause| format!("{}: {cause}", self.file.display()))?;
        data::read_file(&self.file, self.name.as_deref()).map_err(|error| error.to_string())
    }

    /// Weights go into a client's result, so a stranger's bundle must not choose among the server's files.
    /// With a digest it can reach only what its maker has already.
    pub(crate) fn require_trusted(&self) -> Result<(), String> {
        let (Some(bundle), None, Ok(real)) = (&self.bundle, &self.digest, self.file.canonicalize()) else {
            return Ok(());
        };
        require(
            bundle.canonicalize().is_ok_and(|bundle| real.starts_with(bundle)),
            "a link leads out of the bundle, and the plan has no hash of these weights",
        )
    }

    /// From now on, only these elements are accepted.
    pub fn pin(&mut self, tensor: &Tensor) {
        self.digest = Some(digest(tensor));
    }
}

fn digest(tensor: &Tensor) -> String {
    blake3::hash(bytemuck::cast_slice(tensor.data())).to_hex()[..32].into()
}

/// A tensor of which a plan knows the shape and the range.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Mapped {
    pub shape: Vec<usize>,
    pub lo: f64,
    pub hi: f64,
    /// Whether a file may have fewer rows than the shape. The rest are then zeros.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub grows: bool,
    /// One for each pass of the program.
    pub sources: Vec<MappedSource>,
}

impl Mapped {
    pub fn read(&self, pass: usize) -> Result<Tensor, String> {
        let tensor = self.sources[pass].read()?;
        self.admit(pass, &tensor)?;
        let mut data = tensor.into_data();
        let len = self.shape.iter().product::<usize>();
        crate::host::require_memory(8 * (len - data.len()) as u64)?;
        data.reserve_exact(len - data.len());
        data.resize(len, 0.0);
        Ok(Tensor::new(self.shape.clone(), data))
    }

    /// Refuses weights that are not what the plan was made for.
    pub fn admit(&self, pass: usize, tensor: &Tensor) -> Result<(), String> {
        let source = &self.sources[pass];
        let Self { shape, lo, hi, .. } = self;
        let subject = source.name.as_ref().map_or("its tensor".into(), |name| format!("`{name}`"));
        let refuse = |cause: String| Err(format!("{}: {subject} {cause}", source.file.display()));
        let rows = tensor.shape().split_first().zip(shape.split_first());
        let has_room = rows.is_some_and(|((own, row), (most, wanted))| row == wanted && (1..=*most).contains(own));
        if tensor.shape() != shape && !(self.grows && has_room) {
            let most = if self.grows { "at most " } else { "" };
            return refuse(format!("has shape {:?}, and the program says {most}{shape:?}", tensor.shape()));
        }
        if source.digest.as_ref().is_some_and(|pinned| *pinned != digest(tensor)) {
            return refuse("has changed since the program was compiled; compile it again".into());
        }
        let least = tensor.min();
        let most = tensor.max();
        if least < lo - Domain::SLACK * lo.abs() || most > hi + Domain::SLACK * hi.abs() {
            return refuse(format!("ranges over {least:?} .. {most:?}, and the program says {lo:?} .. {hi:?}"));
        }
        Ok(())
    }

    pub(crate) fn check(&self, passes: usize) -> Result<(), String> {
        shape::checked_len(&self.shape)?;
        require(self.sources.len() == passes && self.lo <= self.hi, "a mapped tensor's files or range are wrong")
    }

    /// Looks for its files among a bundle's weights. A stored name cannot lead out of that folder.
    pub(crate) fn root(&mut self, bundle: &Path) -> Result<(), String> {
        for MappedSource { file, name, bundle: home, .. } in &mut self.sources {
            let is_name = matches!(file.components().collect::<Vec<_>>()[..], [Component::Normal(_)]);
            require(is_name, "a mapped file's name is a path")?;
            let shown = format!("{}{}", file.display(), name.as_deref().unwrap_or_default());
            require(!shown.contains(char::is_control), "the name of mapped weights could steer a terminal")?;
            *file = bundle.join(WEIGHTS).join(&file);
            *home = Some(bundle.into());
        }
        Ok(())
    }
}

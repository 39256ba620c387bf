//! Files and streams: what kind of data they hold, and reading them more than once.

use std::fmt;
use std::fs::File;
use std::io::{self, BufReader, Cursor, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use encoding_rs::Encoding;
use encoding_rs_rw::DecodingReader;
use flate2::read::MultiGzDecoder;

use crate::columnar::{self, Columnar};
use crate::error::{Error, Result};
use crate::folders::Folder;
use crate::options::Options;
use crate::parquet;
use crate::text::TextFile;

pub(crate) type Bytes = Box<dyn Read + Send>;
/// A file's text as UTF-8. It fails only after the last valid character is consumed.
pub(crate) type Text = BufReader<DecodingReader<BufReader<Bytes>>>;

/// A file or a stream to read rows from.
pub struct Source {
    pub(crate) name: String,
    origin: Origin,
    pub(crate) folders: Vec<Folder>,
}

/// Makes a local copy of a file, and gives that at its start. It is called for each pass over the file.
type Fetch = Arc<dyn Fn() -> io::Result<File> + Send + Sync>;

enum Origin {
    Path(PathBuf),
    Stream(Bytes),
    Fetched(Fetch),
}

impl fmt::Debug for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Source").field(&self.name).finish()
    }
}

impl Source {
    /// A file, or a named pipe.
    pub fn path(path: impl AsRef<Path>) -> Self {
        let path = path.as_ref();
        Self { name: path.display().to_string(), origin: Origin::Path(path.to_owned()), folders: Vec::new() }
    }

    /// A stream, such as standard input, with the name that messages give it.
    ///
    /// An Arrow IPC stream is read as it arrives. Any other is first copied to a temporary file.
    pub fn stream(name: impl Into<String>, stream: impl Read + Send + 'static) -> Self {
        Self { name: name.into(), origin: Origin::Stream(Box::new(stream)), folders: Vec::new() }
    }

    /// A file that is elsewhere. For each pass over it, `fetch` gives a local copy that stands at its start.
    pub fn fetched(name: impl Into<String>, fetch: impl Fn() -> io::Result<File> + Send + Sync + 'static) -> Self {
        Self { name: name.into(), origin: Origin::Fetched(Arc::new(fetch)), folders: Vec::new() }
    }

    /// Notes a folder that the file is in. One that is named like `day=2025-01-02` gives its rows a column, unless the
    /// files have that themselves. If the schema lacks the column, that is an error only where it `is_required`.
    pub fn in_folder(mut self, name: &str, is_required: bool) -> Self {
        self.folders.extend(Folder::parse(name, is_required));
        self
    }

    pub(crate) fn open(self, options: &Options) -> Result<Body> {
        let name = self.name.to_lowercase();
        let extension = name.trim_end_matches(".gz").rsplit_once('.').map_or("", |(_, extension)| extension);
        let (again, stream): (Option<Fetch>, Bytes) = match self.origin {
            Origin::Path(path) if path.is_dir() => return Err(Error::new("this is a folder; name the files in it")),
            Origin::Path(path) => {
                let file = File::open(&path)?;
                (file.metadata()?.is_file().then_some(Arc::new(move || File::open(&path))), Box::new(file))
            }
            Origin::Fetched(fetch) => (Some(fetch.clone()), Box::new(fetch()?)),
            Origin::Stream(stream) => (None, stream),
        };
        let (mut start, mut stream) = peek(stream)?;
        let gzip = start.starts_with(&[0x1f, 0x8b]);
        if gzip {
            (start, stream) = peek(gunzip(stream))?;
        }
        // Parquet and Arrow files are read out of order, which a compressed file does not allow.
        let store = |stream, seekable: bool| match again {
            Some(open) if !(gzip && seekable) => Ok(Stored::Original { open, gzip }),
            _ => spool(stream),
        };
        let is_binary = |byte: &u8| byte.is_ascii_control() && !byte.is_ascii_whitespace();
        let typed = match start.as_slice() {
            [0xff, 0xff, 0xff, 0xff, ..] => columnar::arrow_stream(stream),
            [b'A', b'R', b'R', b'O', b'W', b'1', 0, 0, ..] => columnar::arrow_file(store(stream, true)?),
            // A CSV header may begin with these letters too, but goes on as text.
            [b'P', b'A', b'R', b'1', rest @ ..] if rest.iter().any(is_binary) => parquet::open(store(stream, true)?),
            _ if let Some(advice) = unreadable_kind(&start) => Err(Error::new(advice)),
            _ => return Ok(Body::Text(Box::new(TextFile::survey(store(stream, false)?, extension, options)?))),
        };
        typed.map(Body::Columnar)
    }
}

fn unreadable_kind(start: &[u8]) -> Option<&'static str> {
    match start {
        [b'P', b'K', 3, 4, ..] => Some("this is a ZIP archive or a workbook; unpack it, or save the sheet as CSV"),
        [0xd0, 0xcf, 0x11, 0xe0, ..] => Some("this is an Excel workbook; save the sheet as CSV"),
        [0x28, 0xb5, 0x2f, 0xfd, ..] | [0xfd, b'7', b'z', b'X', b'Z', ..] | [b'B', b'Z', b'h', _, b'1', b'A', ..] => {
            Some("gzip is the only compression that is read; unpack the file, or pipe it to standard input")
        }
        _ => None,
    }
}

/// The first bytes of a stream, and the whole stream again.
fn peek(mut stream: Bytes) -> io::Result<(Vec<u8>, Bytes)> {
    let mut start = Vec::new();
    stream.by_ref().take(16).read_to_end(&mut start)?;
    Ok((start.clone(), Box::new(Cursor::new(start).chain(stream))))
}

fn gunzip(stream: impl Read + Send + 'static) -> Bytes {
    struct Gunzip<R>(MultiGzDecoder<R>);
    impl<R: Read> Read for Gunzip<R> {
        fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
            self.0.read(buffer).map_err(|error| io::Error::new(error.kind(), format!("cannot unpack gzip: {error}")))
        }
    }
    Box::new(Gunzip(MultiGzDecoder::new(stream)))
}

fn spool(stream: Bytes) -> Result<Stored> {
    let copy = || {
        let mut file = tempfile::tempfile()?;
        io::copy(&mut BufReader::with_capacity(1 << 18, stream), &mut file)?;
        Ok(Stored::Temporary(file))
    };
    copy().map_err(|error: io::Error| {
        Error::new(format!("cannot copy the input to a file in {}: {error}", std::env::temp_dir().display()))
    })
}

/// What a source holds.
pub(crate) enum Body {
    Text(Box<TextFile>),
    Columnar(Columnar),
}

/// Bytes that can be read again from the start, by one reader at a time.
pub(crate) enum Stored {
    Original { open: Fetch, gzip: bool },
    Temporary(File),
}

impl Stored {
    pub(crate) fn file(&self) -> io::Result<File> {
        match self {
            Self::Original { open, .. } => open(),
            Self::Temporary(file) => {
                let mut file = file.try_clone()?;
                io::Seek::rewind(&mut file)?;
                Ok(file)
            }
        }
    }

    /// A byte-order mark overrules `encoding`.
    pub(crate) fn text(&self, encoding: &'static Encoding) -> io::Result<Text> {
        let file = self.file()?;
        let bytes = if matches!(self, Self::Original { gzip: true, .. }) { gunzip(file) } else { Box::new(file) };
        let decoder = DecodingReader::new(BufReader::with_capacity(1 << 16, bytes), encoding.new_decoder());
        Ok(BufReader::with_capacity(1 << 16, decoder))
    }
}

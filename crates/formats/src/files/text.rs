//! A file's content as UTF-8, whatever its compression and byte order mark.

use std::io::{self, BufReader, Cursor, Read};

use bytes::{Buf, Bytes};
use encoding_rs::{Encoding, UTF_8};
use encoding_rs_rw::DecodingReader;
use flate2::read::MultiGzDecoder;
use frazil_base::{Context, Error, Result};

const BLOCK: usize = 1 << 20;
/// The highest that `max_record_bytes` can be.
const MAX_PIECE: usize = 256 << 20;
const UNREADABLE: &str = "the file cannot be read";

const FOREIGN: &[(&[u8], &str)] = &[
    (b"PK\x03\x04", "a zip archive or a spreadsheet. Unpack it, or save it as CSV"),
    (b"\xd0\xcf\x11\xe0", "a spreadsheet. Save it as CSV"),
    (b"\x28\xb5\x2f\xfd", "compressed with zstd. Unpack it, or use gzip"),
    (b"BZh9", "compressed with bzip2. Unpack it, or use gzip"),
    (b"\xfd7zX", "compressed with xz. Unpack it, or use gzip"),
    (b"PAR1", "Parquet. Name it *.parquet, and backfill from it"),
    (b"Obj\x01", "an Avro container. Convert it to Parquet or JSON"),
];

/// A whole text file, such as SQL, with `\n` between its lines.
pub fn decode_text(bytes: &[u8]) -> Result<String> {
    let mut text = Text::open(Cursor::new(bytes.to_vec()))?;
    while text.read_more()? {}
    let content = text.utf8(text.rest())?;
    Ok(content.replace("\r\n", "\n").replace('\r', "\n"))
}

type Stream = Box<dyn Read + Send>;

/// A window on the content. Pieces that are taken from it share its memory.
pub(super) struct Text {
    reader: Stream,
    rest: Bytes,
    /// The line on which `rest` starts.
    line: u64,
    after_return: bool,
    is_exhausted: bool,
}

impl Text {
    pub fn open(file: impl Read + Send + 'static) -> Result<Self> {
        let (mut start, mut reader) = peek(Box::new(file))?;
        if start.starts_with(b"\x1f\x8b") {
            (start, reader) = peek(Box::new(MultiGzDecoder::new(reader)))?;
        }
        if let Some((_, what)) = FOREIGN.iter().find(|(magic, _)| start.starts_with(magic)) {
            return Err(Error::invalid(format_args!("the file is {what}")));
        }
        // UTF-8 passes unchecked, so that a bad byte costs only its line.
        if let Some((encoding, _)) = Encoding::for_bom(&start).filter(|it| it.0 != UTF_8) {
            let decoder = encoding.new_decoder_with_bom_removal();
            (start, reader) = peek(Box::new(DecodingReader::new(BufReader::new(reader), decoder)))?;
        }
        if start.contains(&0) {
            return Err(Error::invalid(
                "the file starts with zero bytes, so it may be UTF-16 without a byte order mark, \
                 UTF-32, or no text at all. Save it as UTF-8",
            ));
        }
        let rest = Bytes::new();
        let mut text = Self { reader, rest, line: 1, after_return: false, is_exhausted: false };
        text.read_more()?;
        while text.rest.starts_with("\u{feff}".as_bytes()) {
            text.rest.advance(3);
        }
        Ok(text)
    }

    pub fn rest(&self) -> &[u8] {
        &self.rest
    }

    pub fn line(&self) -> u64 {
        self.line
    }

    pub fn is_exhausted(&self) -> bool {
        self.is_exhausted
    }

    /// Takes bytes that hold no line break.
    pub fn take_within_line(&mut self, count: usize) -> Bytes {
        self.after_return &= count == 0;
        self.rest.split_to(count)
    }

    pub fn skip(&mut self, count: usize) {
        for byte in &self.rest[..count] {
            self.line += u64::from(*byte == b'\r' || *byte == b'\n' && !self.after_return);
            self.after_return = *byte == b'\r';
        }
        self.rest.advance(count);
    }

    pub fn take(&mut self, count: usize) -> Bytes {
        let piece = self.rest.slice(..count);
        self.skip(count);
        piece
    }

    /// `piece` starts on the current line.
    pub fn utf8<'p>(&self, piece: &'p [u8]) -> Result<&'p str> {
        str::from_utf8(piece).map_err(|error| {
            let breaks = memchr::memchr_iter(b'\n', &piece[..error.valid_up_to()]).count();
            let line = self.line + breaks as u64;
            Error::invalid(format_args!("line {line} is not UTF-8. Save the file as UTF-8"))
        })
    }

    /// Widens the window, at least twofold so that searching it again stays cheap. Returns false
    /// if the end of the file was in it already.
    pub fn read_more(&mut self) -> Result<bool> {
        if self.is_exhausted {
            return Ok(false);
        }
        if self.rest.len() > MAX_PIECE {
            let line = self.line;
            return Err(Error::invalid(format_args!("the record on line {line} is over 256 MiB")));
        }
        let wanted = BLOCK.max(self.rest.len());
        let mut window = Vec::with_capacity(self.rest.len() + wanted);
        window.extend_from_slice(&self.rest);
        let mut block = (&mut self.reader).take(wanted as u64);
        self.is_exhausted = block.read_to_end(&mut window).or_invalid(UNREADABLE)? < wanted;
        self.rest = window.into();
        Ok(true)
    }
}

fn peek(mut reader: Stream) -> Result<(Vec<u8>, Stream)> {
    let mut start = Vec::new();
    (&mut reader).take(16).read_to_end(&mut start).or_invalid(UNREADABLE)?;
    Ok((start.clone(), Box::new(io::Read::chain(Cursor::new(start), reader))))
}

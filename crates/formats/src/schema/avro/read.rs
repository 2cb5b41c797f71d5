//! An Avro record as JSON.

use uuid::Uuid;

use super::{DURATION_PARTS, Meaning, Node, Schema};
use crate::fault::{Fault, Outcome};
use crate::json;
use crate::schema::Output;
use crate::values::unscaled_to_text;
use crate::wire::Bytes;

impl Schema {
    pub fn to_json(&self, body: &[u8], limit: usize) -> Outcome<Vec<u8>> {
        let output = Output::new(body, limit);
        let mut transcoder = Transcoder { nodes: &self.nodes, input: Bytes(body), output };
        let read = transcoder.value(self.root, 0).and_then(|()| match transcoder.input.0.len() {
            0 => Ok(transcoder.output.json.0),
            left => Err(Fault::new(format_args!("{left} bytes are left over"))),
        });
        read.map_err(|fault| Fault::new(format_args!("it does not match its Avro schema: {fault}")))
    }
}

struct Transcoder<'a> {
    nodes: &'a [Node],
    input: Bytes<'a>,
    output: Output,
}

impl<'a> Transcoder<'a> {
    fn value(&mut self, node: usize, depth: usize) -> Outcome {
        self.output.check(depth)?;
        let (nodes, input, json) = (self.nodes, &mut self.input, &mut self.output.json);
        match &nodes[node] {
            Node::Null => json.raw(b"null"),
            Node::Boolean => match input.array()? {
                [byte @ (0 | 1)] => json.value(byte == 1),
                _ => return Err(Fault::new("a boolean is neither 0 nor 1")),
            },
            Node::Integer => json.value(input.zigzag()?),
            Node::Float => json.float(f32::from_le_bytes(input.array()?)),
            Node::Double => json.float(f64::from_le_bytes(input.array()?)),
            Node::String => json.value(json::utf8(input.sized()?)?),
            Node::Bytes(size, meaning) => self.bytes(*size, *meaning)?,
            Node::Enum(symbols) => json.value(choose(input, symbols)?),
            Node::Array(item) => self.blocks(*item, false, depth)?,
            Node::Map(value) => self.blocks(*value, true, depth)?,
            Node::Record(fields) => {
                self.object(fields.iter().map(|(name, node)| (name.as_str(), *node)), depth)?;
            }
            Node::Union(branches) => match choose(input, branches)? {
                (Some(name), node) => self.object([(name.as_str(), *node)], depth)?,
                (None, node) => self.value(*node, depth + 1)?,
            },
        }
        Ok(())
    }

    fn object(
        &mut self,
        fields: impl IntoIterator<Item = (&'a str, usize)>,
        depth: usize,
    ) -> Outcome {
        self.output.json.raw(b"{");
        for (name, node) in fields {
            self.output.json.name(name);
            self.value(node, depth + 1)?;
        }
        self.output.json.close(b'}');
        Ok(())
    }

    fn blocks(&mut self, item: usize, is_map: bool, depth: usize) -> Outcome {
        self.output.json.raw(if is_map { b"{" } else { b"[" });
        loop {
            let count = self.input.zigzag()?;
            if count == 0 {
                self.output.json.close(if is_map { b'}' } else { b']' });
                return Ok(());
            }
            if count < 0 {
                // The block's size in bytes, for transcoders that skip it.
                self.input.zigzag()?;
            }
            for _ in 0..count.unsigned_abs() {
                if is_map {
                    self.output.json.name(json::utf8(self.input.sized()?)?);
                }
                self.value(item, depth + 1)?;
            }
        }
    }

    fn bytes(&mut self, size: Option<usize>, meaning: Meaning) -> Outcome {
        let mut bytes = Bytes(match size {
            Some(size) => self.input.take(size)?,
            None => self.input.sized()?,
        });
        let json = &mut self.output.json;
        match meaning {
            Meaning::Opaque => json.base64(bytes.0),
            Meaning::Decimal { scale } => json.value(unscaled_to_text(bytes.0, scale)?),
            Meaning::BigDecimal => json.value(unscaled_to_text(bytes.sized()?, bytes.zigzag()?)?),
            Meaning::Uuid => json.value(Uuid::from_bytes(bytes.array()?)),
            Meaning::Duration => {
                json.raw(b"{");
                for name in DURATION_PARTS {
                    json.name(name);
                    json.value(u32::from_le_bytes(bytes.array()?));
                }
                json.close(b'}');
            }
        }
        Ok(())
    }
}

fn choose<'t, T>(input: &mut Bytes<'_>, choices: &'t [T]) -> Outcome<&'t T> {
    let chosen = usize::try_from(input.zigzag()?).ok().and_then(|index| choices.get(index));
    chosen.ok_or_else(|| Fault::new("the index of a union or enum is out of range"))
}

//! The values of a scalar column. Arrow's own builders cannot take a row back.

use std::sync::Arc;

use arrow::array::{
    ArrayData, ArrayRef, BooleanArray, FixedSizeBinaryArray, LargeBinaryArray, NullArray,
    StringArray, make_array,
};
use arrow::buffer::{BooleanBuffer, Buffer, NullBuffer, OffsetBuffer};
use arrow::error::ArrowError;

use crate::fault::{Fault, Outcome};
use crate::types::Type;
use crate::values::coerce::{self, Scalar, Target};

/// Where each row of a variable-length column ends.
pub(super) struct Ends(Vec<i32>);

impl Ends {
    pub fn new(rows: usize) -> Self {
        let mut ends = Vec::with_capacity(rows + 1);
        ends.push(0);
        Self(ends)
    }

    #[inline]
    pub fn push(&mut self, end: usize) -> Outcome {
        let too_large =
            |_| Fault::new("one batch holds over 2 GiB").stopping("Use smaller batches");
        self.0.push(end.try_into().map_err(too_large)?);
        Ok(())
    }

    pub fn push_empty(&mut self) {
        self.0.push(self.0.last().copied().unwrap_or(0));
    }

    /// Returns where the remaining rows end.
    pub fn truncate(&mut self, rows: usize) -> usize {
        self.0.truncate(rows + 1);
        self.0.last().map_or(0, |end| *end as usize)
    }

    pub fn finish(self) -> OffsetBuffer<i32> {
        OffsetBuffer::new(self.0.into())
    }
}

pub(super) enum Values {
    Boolean(Vec<bool>),
    Int(Vec<i32>),
    Date(Vec<i32>),
    Long(Vec<i64>),
    Time(Vec<i64>),
    Timestamp(Vec<i64>),
    Float(Vec<f32>),
    Double(Vec<f64>),
    Decimal { values: Vec<i128>, precision: u8, scale: u8 },
    Text(Vec<u8>, Ends),
    Numeric(Vec<u8>, Ends),
    Binary(Vec<u8>, Ends),
    Fixed(Vec<u8>, usize),
    Unknown,
}

impl Values {
    pub fn new(kind: &Type, rows: usize) -> Self {
        match *kind {
            Type::Boolean => Self::Boolean(Vec::with_capacity(rows)),
            Type::Int => Self::Int(Vec::with_capacity(rows)),
            Type::Date => Self::Date(Vec::with_capacity(rows)),
            Type::Long => Self::Long(Vec::with_capacity(rows)),
            Type::Time => Self::Time(Vec::with_capacity(rows)),
            Type::Timestamp | Type::TimestampTz => Self::Timestamp(Vec::with_capacity(rows)),
            Type::Float => Self::Float(Vec::with_capacity(rows)),
            Type::Double => Self::Double(Vec::with_capacity(rows)),
            Type::Decimal { precision, scale } => {
                Self::Decimal { values: Vec::with_capacity(rows), precision, scale }
            }
            Type::Numeric => Self::Numeric(Vec::new(), Ends::new(rows)),
            Type::Binary => Self::Binary(Vec::new(), Ends::new(rows)),
            Type::Uuid => Self::Fixed(Vec::with_capacity(rows * 16), 16),
            Type::Fixed(width) => Self::Fixed(Vec::new(), width.into()),
            Type::Unknown => Self::Unknown,
            _ => Self::Text(Vec::with_capacity(rows * 8), Ends::new(rows)),
        }
    }

    #[inline]
    pub fn push(&mut self, scalar: &Scalar<'_>, target: &Target) -> Outcome {
        match self {
            Self::Text(bytes, ends) => {
                bytes.extend_from_slice(scalar.as_written());
                ends.push(bytes.len())?;
            }
            Self::Boolean(values) => values.push(coerce::boolean(scalar, target)?),
            Self::Int(values) => values.push(coerce::integer(scalar, target)?),
            Self::Long(values) => values.push(coerce::integer(scalar, target)?),
            Self::Float(values) => values.push(coerce::float(scalar, target)?),
            Self::Double(values) => values.push(coerce::float(scalar, target)?),
            Self::Time(values) => values.push(coerce::time(scalar, target)?),
            Self::Timestamp(values) => values.push(coerce::timestamp(scalar, target)?),
            Self::Date(values) => values.push(coerce::date(scalar, target)?),
            Self::Numeric(bytes, ends) => {
                bytes.extend(coerce::numeric(scalar, target)?);
                ends.push(bytes.len())?;
            }
            Self::Decimal { values, precision, scale } => {
                values.push(coerce::decimal(scalar, target, *precision, *scale)?);
            }
            Self::Binary(bytes, ends) => {
                bytes.extend(coerce::binary(scalar, target)?);
                ends.push(bytes.len())?;
            }
            Self::Fixed(bytes, _) if matches!(target.kind, Type::Uuid) => {
                bytes.extend(coerce::uuid(scalar, target)?);
            }
            Self::Fixed(bytes, width) => match coerce::binary(scalar, target)? {
                value if value.len() == *width => bytes.extend(value),
                _ => return Err(target.refuse(scalar, ": its length differs")),
            },
            Self::Unknown => return Err(target.refuse(scalar, "")),
        }
        Ok(())
    }

    pub fn push_empty(&mut self) {
        match self {
            Self::Boolean(values) => values.push(false),
            Self::Int(values) | Self::Date(values) => values.push(0),
            Self::Long(values) | Self::Time(values) | Self::Timestamp(values) => values.push(0),
            Self::Float(values) => values.push(0.0),
            Self::Double(values) => values.push(0.0),
            Self::Decimal { values, .. } => values.push(0),
            Self::Text(_, ends) | Self::Numeric(_, ends) | Self::Binary(_, ends) => {
                ends.push_empty()
            }
            Self::Fixed(bytes, width) => bytes.resize(bytes.len() + *width, 0),
            Self::Unknown => {}
        }
    }

    pub fn truncate(&mut self, rows: usize) {
        match self {
            Self::Boolean(values) => values.truncate(rows),
            Self::Int(values) | Self::Date(values) => values.truncate(rows),
            Self::Long(values) | Self::Time(values) | Self::Timestamp(values) => {
                values.truncate(rows);
            }
            Self::Float(values) => values.truncate(rows),
            Self::Double(values) => values.truncate(rows),
            Self::Decimal { values, .. } => values.truncate(rows),
            Self::Text(bytes, ends) | Self::Numeric(bytes, ends) | Self::Binary(bytes, ends) => {
                bytes.truncate(ends.truncate(rows));
            }
            Self::Fixed(bytes, width) => bytes.truncate(rows * *width),
            Self::Unknown => {}
        }
    }

    pub fn finish(
        self,
        kind: &Type,
        rows: usize,
        nulls: Option<NullBuffer>,
    ) -> Result<ArrayRef, ArrowError> {
        let buffer = match self {
            Self::Unknown => return Ok(Arc::new(NullArray::new(rows))),
            Self::Boolean(values) => {
                return Ok(Arc::new(BooleanArray::new(pack(&values), nulls)));
            }
            Self::Text(bytes, ends) | Self::Numeric(bytes, ends) => {
                return Ok(Arc::new(StringArray::try_new(ends.finish(), bytes.into(), nulls)?));
            }
            Self::Binary(bytes, ends) => {
                let ends = OffsetBuffer::new(ends.0.into_iter().map(i64::from).collect());
                return Ok(Arc::new(LargeBinaryArray::try_new(ends, bytes.into(), nulls)?));
            }
            Self::Fixed(bytes, width) => {
                let array = FixedSizeBinaryArray::try_new(width as i32, bytes.into(), nulls)?;
                return Ok(Arc::new(array));
            }
            Self::Int(values) | Self::Date(values) => Buffer::from_vec(values),
            Self::Long(values) | Self::Time(values) | Self::Timestamp(values) => {
                Buffer::from_vec(values)
            }
            Self::Float(values) => Buffer::from_vec(values),
            Self::Double(values) => Buffer::from_vec(values),
            Self::Decimal { values, .. } => Buffer::from_vec(values),
        };
        let data = ArrayData::builder(kind.arrow_type()).len(rows).add_buffer(buffer).nulls(nulls);
        Ok(make_array(data.build()?))
    }
}

pub(super) fn pack(bits: &[bool]) -> BooleanBuffer {
    BooleanBuffer::collect_bool(bits.len(), |index| bits[index])
}

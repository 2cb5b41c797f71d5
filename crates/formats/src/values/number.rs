//! Numbers as decimal digits, which is the only exact way to read them.

use num_bigint::BigInt;

use crate::fault::{Fault, Outcome};

/// A number such as `-12.50e3`.
pub(super) struct Digits<'a> {
    negative: bool,
    whole: &'a [u8],
    fraction: &'a [u8],
    exponent: i64,
}

pub(super) struct Scaled {
    pub value: i128,
    pub exact: bool,
}

impl<'a> Digits<'a> {
    pub fn parse(text: &'a [u8]) -> Option<Self> {
        let (negative, rest) = match text {
            [b'-', rest @ ..] => (true, rest),
            [b'+', rest @ ..] => (false, rest),
            _ => (false, text),
        };
        let (whole, rest) = split_digits(rest);
        let (fraction, rest) = rest.strip_prefix(b".").map_or((&[][..], rest), split_digits);
        let exponent = match rest {
            [] => 0,
            [b'e' | b'E', exponent @ ..] => lexical_core::parse::<i32>(exponent).ok()?.into(),
            _ => return None,
        };
        (whole.len() + fraction.len() > 0).then_some(Self { negative, whole, fraction, exponent })
    }

    fn digits(&self) -> impl DoubleEndedIterator<Item = u8> {
        self.whole.iter().chain(self.fraction).map(|digit| digit - b'0')
    }

    /// The number times 10^scale, rounded half away from zero. `None` if it overflows.
    pub fn scaled(&self, scale: i64) -> Option<Scaled> {
        let kept = self.whole.len() as i64 + self.exponent + scale;
        let (mut value, mut exact, mut place) = (0_i128, true, 0);
        for digit in self.digits() {
            if place < kept {
                value = value.checked_mul(10)?.checked_add(digit.into())?;
            } else {
                value = value.checked_add((place == kept && digit >= 5).into())?;
                exact &= digit == 0;
            }
            place += 1;
        }
        if kept > place && value != 0 {
            value = value.checked_mul(10_i128.checked_pow((kept - place).try_into().ok()?)?)?;
        }
        Some(Scaled { value: if self.negative { -value } else { value }, exact })
    }

    pub fn integer(&self) -> Option<i128> {
        self.scaled(0).filter(|scaled| scaled.exact).map(|scaled| scaled.value)
    }

    pub fn is_written_as_integer(&self) -> bool {
        self.fraction.is_empty() && self.exponent == 0
    }

    /// With no exponent. `None` if that would take an absurd number of zeros.
    pub fn plain(&self) -> Option<Vec<u8>> {
        const MAX_EXPONENT: u64 = 10_000;
        let shift = Some(self.exponent.unsigned_abs()).filter(|zeros| *zeros <= MAX_EXPONENT)?;
        let zeros = vec![b'0'; shift as usize];
        let padded = [b"0", &zeros[..], self.whole, self.fraction, &zeros].concat();
        let end = padded.len() - zeros.len();
        let point = (end - self.fraction.len()).checked_add_signed(self.exponent as isize)?;
        let first = padded[..point - 1].iter().take_while(|digit| **digit == b'0').count();
        let sign: &[u8] = if self.negative && self.significant() > 0 { b"-" } else { b"" };
        let dot: &[u8] = if point < end { b"." } else { b"" };
        Some([sign, &padded[first..point], dot, &padded[point..end.max(point)]].concat())
    }

    pub fn written(&self) -> usize {
        self.whole.len() + self.fraction.len()
    }

    /// How many digits remain without the zeros at either end.
    pub fn significant(&self) -> usize {
        let leading = self.digits().take_while(|digit| *digit == 0).count();
        let trailing = self.digits().rev().take_while(|digit| *digit == 0).count();
        self.written().saturating_sub(leading + trailing)
    }
}

pub(super) fn split_digits(text: &[u8]) -> (&[u8], &[u8]) {
    text.split_at(text.iter().take_while(|byte| byte.is_ascii_digit()).count())
}

/// Writes out a big-endian two's complement integer divided by 10^scale.
pub(crate) fn unscaled_to_text(unscaled: &[u8], scale: i64) -> Outcome<String> {
    // PostgreSQL's largest numeric fits. The limits keep the conversion, which is quadratic, short.
    const MAX_BYTES: usize = 64 << 10;
    const MAX_SCALE: u64 = 150_000;
    if unscaled.len() > MAX_BYTES || scale.unsigned_abs() > MAX_SCALE {
        return Err(Fault::new("the decimal has more than 150,000 digits"));
    }
    let number = BigInt::from_signed_bytes_be(unscaled).to_string();
    let (sign, digits) = number.split_at(number.starts_with('-').into());
    let places = scale.unsigned_abs() as usize;
    if scale <= 0 {
        return Ok(format!("{sign}{digits}{}", "0".repeat(places)));
    }
    let padded = "0".repeat((places + 1).saturating_sub(digits.len())) + digits;
    let (whole, fraction) = padded.split_at(padded.len() - places);
    Ok(format!("{sign}{whole}.{fraction}"))
}

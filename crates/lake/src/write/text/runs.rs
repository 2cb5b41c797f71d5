//! Parquet's hybrid of runs and packed bits, for small numbers of `width` bits each.

const GROUP: usize = 8;
/// So that a header is one byte, as other writers keep it.
const MOST_PACKED_GROUPS: usize = 63;

pub(super) fn write(numbers: &[u32], width: u8, out: &mut Vec<u8>) {
    let is_run =
        |group: &[u32]| <[u32; GROUP]>::try_from(group).is_ok_and(|it| it == [it[0]; GROUP]);
    let mut rest = numbers;
    while let Some(&first) = rest.first() {
        let groups = rest.chunks(GROUP).take(MOST_PACKED_GROUPS);
        let count = match groups.take_while(|group| !is_run(group)).count() {
            0 => {
                let count = rest.iter().take_while(|it| **it == first).count();
                write_repeated(first, count, width, out);
                count
            }
            groups => {
                let count = rest.len().min(groups * GROUP);
                write_packed(&rest[..count], width, out);
                count
            }
        };
        rest = &rest[count..];
    }
}

pub(super) fn write_repeated(number: u32, count: usize, width: u8, out: &mut Vec<u8>) {
    let mut header = count << 1;
    while header >= 0x80 {
        out.push(header as u8 | 0x80);
        header >>= 7;
    }
    out.push(header as u8);
    out.extend_from_slice(&number.to_le_bytes()[..width.div_ceil(8).into()]);
}

/// A last group that is not full is filled with zeros.
fn write_packed(numbers: &[u32], width: u8, out: &mut Vec<u8>) {
    let groups = numbers.len().div_ceil(GROUP);
    out.push((groups as u8) << 1 | 1);
    let (end, mut bits, mut held) = (out.len() + groups * usize::from(width), 0u64, 0);
    for number in numbers {
        bits |= u64::from(*number) << held;
        held += width;
        if held >= 32 {
            out.extend_from_slice(&(bits as u32).to_le_bytes());
            (bits, held) = (bits >> 32, held - 32);
        }
    }
    out.extend_from_slice(&(bits as u32).to_le_bytes());
    out.resize(end, 0);
}

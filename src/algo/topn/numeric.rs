//! Reads PostgreSQL's stored form of `numeric`, to hash and compare it without a call or a copy.
//!
//! The format is private to numeric.c (`NumericChoice`). It is the on-disk format, so pg_upgrade keeps it stable.

use std::cmp::Ordering;

/// In sort order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Kind {
    NegativeInfinity,
    Negative,
    Zero,
    Positive,
    PositiveInfinity,
    NotANumber,
}

/// A value without its display scale, so that 1.0 equals 1.00.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Numeric<'a> {
    kind: Kind,
    /// The power of 10,000 of the first digit.
    weight: i16,
    /// Two bytes each. The server stores no zero digit at either end.
    digits: &'a [u8],
}

fn split_word(bytes: &[u8]) -> (u16, &[u8]) {
    bytes.split_first_chunk().map_or((0, &[]), |(word, rest)| (u16::from_ne_bytes(*word), rest))
}

impl<'a> Numeric<'a> {
    /// `bytes` is the detoasted value without its varlena header.
    #[inline]
    pub fn parse(bytes: &'a [u8]) -> Self {
        let bare = |kind| Self { kind, weight: 0, digits: &[] };
        let (header, rest) = split_word(bytes);
        let (negative, weight, digits) = match header >> 12 {
            0xF => return bare(Kind::NegativeInfinity),
            0xD => return bare(Kind::PositiveInfinity),
            0xC | 0xE => return bare(Kind::NotANumber),
            // The short form keeps a signed weight in the header's low seven bits.
            0x8..=0xB => (header & 0x2000 != 0, (header << 9) as i16 >> 9, rest),
            _ => {
                let (weight, digits) = split_word(rest);
                (header & 0x4000 != 0, weight as i16, digits)
            }
        };
        if digits.is_empty() {
            return bare(Kind::Zero);
        }
        Self { kind: if negative { Kind::Negative } else { Kind::Positive }, weight, digits }
    }

    #[inline]
    pub fn compare(&self, other: &Self) -> Ordering {
        let digits = |number: &Self| number.digits.as_chunks().0.iter().map(|digit| u16::from_ne_bytes(*digit));
        self.kind.cmp(&other.kind).then_with(|| {
            let magnitude = self.weight.cmp(&other.weight).then_with(|| digits(self).cmp(digits(other)));
            if self.kind == Kind::Negative { magnitude.reverse() } else { magnitude }
        })
    }

    /// A number that sorts like the value, as far as its first three digits tell.
    #[inline]
    pub fn abbreviate(&self) -> u64 {
        let digits = self.digits.as_chunks().0;
        let digit = |index: usize| digits.get(index).map_or(0, |digit| u64::from(u16::from_ne_bytes(*digit)));
        // A digit is below 10,000, and so takes 14 bits.
        let magnitude = u64::from(self.weight.abs_diff(i16::MIN)) << 42 | digit(0) << 28 | digit(1) << 14 | digit(2);
        (self.kind as u64) << 58 | if self.kind == Kind::Negative { (1 << 58) - 1 - magnitude } else { magnitude }
    }

    /// A float with the same floor and ceiling as the value: the value itself if it is whole, and else its floor plus a
    /// half. Rounding to a float could lose a tiny fraction. The result is exact below 2^52.
    pub fn to_halves(&self) -> f64 {
        let whole_digits = usize::try_from(i32::from(self.weight) + 1).unwrap_or(0);
        let digits = self.digits.as_chunks().0;
        let digit = |index: usize| digits.get(index).map_or(0.0, |digit| f64::from(u16::from_ne_bytes(*digit)));
        let whole = (0..whole_digits).fold(0.0, |sum, index| sum * 10_000.0 + digit(index));
        let magnitude = if digits.len() > whole_digits { whole + 0.5 } else { whole };
        match self.kind {
            Kind::NegativeInfinity => f64::NEG_INFINITY,
            Kind::Negative => -magnitude,
            Kind::Zero | Kind::Positive => magnitude,
            Kind::PositiveInfinity => f64::INFINITY,
            Kind::NotANumber => f64::NAN,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stored(words: &[u16]) -> Vec<u8> {
        words.iter().flat_map(|word| word.to_ne_bytes()).collect()
    }

    #[test]
    fn values_sort_across_signs_forms_and_specials() {
        let ascending: [&[u16]; 11] = [
            &[0xF000],
            &[0x4000, 100, 1], // -1e400
            &[0xA000, 2, 5000],
            &[0xA000, 2],
            &[0x8000],
            &[0x807F, 1], // 0.0001
            &[0x8000, 255],
            &[0x8000, 256],
            &[0x8001, 1],
            &[0xD000],
            &[0xC000],
        ];
        let ascending = ascending.map(stored);
        for (i, left) in ascending.iter().enumerate() {
            for (j, right) in ascending.iter().enumerate() {
                assert_eq!(Numeric::parse(left).compare(&Numeric::parse(right)), i.cmp(&j));
                assert_eq!(Numeric::parse(left).abbreviate().cmp(&Numeric::parse(right).abbreviate()), i.cmp(&j));
            }
        }
    }

    #[test]
    fn scale_and_form_do_not_count() {
        assert_eq!(Numeric::parse(&stored(&[0x8100, 7])), Numeric::parse(&stored(&[0x0050, 0, 7])));
    }

    #[test]
    fn the_smallest_fraction_survives_conversion() {
        let halves = |words: &[u16]| Numeric::parse(&stored(words)).to_halves();
        assert_eq!(halves(&[0x8000, 2, 0, 0, 0, 0, 0, 1]), 2.5);
        assert_eq!(halves(&[0x8001, 3]), 30_000.0);
        assert_eq!(halves(&[0xA07E, 3]), -0.5);
        assert_eq!(halves(&[0x0000, 30_000, 3]), f64::INFINITY);
    }
}

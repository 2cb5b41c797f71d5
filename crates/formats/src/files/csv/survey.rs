//! The first pass over a file, which finds how each column writes its numbers or dates.
//!
//! A value with two meanings follows the rest of its column, or else the other columns. Where they
//! do not agree or show nothing, the load stops and names the option.

use std::collections::BTreeSet;

use frazil_base::{Error, Result};

use super::header::{Content, Heading};
use super::rows::Rows;
use super::split::Cell;
use super::{Conventions, DateOrder, DecimalSeparator, dates, numbers};
use crate::fault::excerpt;

const SEPARATORS: [DecimalSeparator; 2] = [DecimalSeparator::Point, DecimalSeparator::Comma];
const ORDERS: [DateOrder; 2] = [DateOrder::DayFirst, DateOrder::MonthFirst];

pub(super) struct Findings {
    /// By column.
    pub spellings: Vec<Spelling>,
    /// If not, a row that equals the header is the header again, as in files that were joined.
    pub header_could_be_data: bool,
}

#[derive(Clone, Copy)]
pub(super) enum Spelling {
    AsWritten,
    Numbers(DecimalSeparator),
    /// Numbers of one currency, whose sign is left out.
    Amounts(DecimalSeparator),
    Dates(DateOrder),
    Times,
}

impl Spelling {
    /// `None` leaves the value as it is written.
    pub fn standard(self, text: &str, column: Content) -> Option<String> {
        match self {
            Self::AsWritten => None,
            Self::Numbers(separator) => numbers::standard(text, separator, column),
            Self::Amounts(separator) => {
                let bare = numbers::split_currency(text).map(|(_, bare)| bare);
                numbers::standard(bare.as_deref().unwrap_or(text), separator, column)
            }
            Self::Dates(order) => dates::standard(text, order),
            Self::Times => dates::standard_time(text),
        }
    }
}

/// What a column's values show of two conventions: `SEPARATORS` or `ORDERS`.
#[derive(Default)]
struct Evidence {
    /// For each, the first value that fits it alone.
    only: [Option<Sample>; 2],
    /// A value that has a different meaning in each: the first with a comma, or else the first.
    ambiguous: Option<Sample>,
    has_values: bool,
    /// Some value is no number, or in a column of dates no serial number.
    has_others: bool,
    serial: Option<Sample>,
    currencies: BTreeSet<char>,
}

struct Sample {
    line: u64,
    text: String,
}

impl Findings {
    pub fn of(mut rows: Rows, conventions: Conventions) -> Result<Self> {
        let mut columns: Vec<_> = rows.header.iter().map(|_| Evidence::default()).collect();
        let delimiter = rows.splitter.delimiter;
        while rows.next(|row| {
            let cells = row.header.iter().zip(&row.cells).filter(|_| !row.equals_header());
            for (evidence, (heading, cell)) in columns.iter_mut().zip(cells) {
                evidence.note(cell, heading.content, delimiter, row.line);
            }
        })? {}
        let (header, shown) = (&rows.header, Default::default());
        let mut survey = Survey { header, columns, delimiter, conventions, shown };
        survey.shown = [
            survey.shown_by(|heading, it| survey.holds_numbers(heading, it)),
            survey.shown_by(|heading, _| heading.content == Content::Date),
        ];
        let spellings = survey.each().map(|(heading, own)| survey.spelling(heading, own));
        let could_be_value = |(heading, own): (&Heading, &Evidence)| match heading.content {
            Content::Undeclared => own.has_others || !own.has_values || heading.could_be_typed(),
            Content::Text | Content::Bytes => true,
            _ => heading.could_be_typed(),
        };
        let header_could_be_data = survey.each().all(could_be_value);
        Ok(Self { spellings: spellings.collect::<Result<_>>()?, header_could_be_data })
    }
}

impl Evidence {
    fn note(&mut self, cell: &Cell<'_>, content: Content, delimiter: u8, line: u64) {
        let is_known_as_text = content == Content::Undeclared && self.has_others;
        if is_known_as_text || content.is_null(cell) {
            return;
        }
        let text = cell.text();
        let sample = || Some(Sample { line, text: excerpt(&text) });
        self.has_values = true;
        let readings = match content {
            // Quotes that a delimiter does not call for say that it is text.
            Content::Undeclared if cell.is_quoted && !cell.bytes.contains(&delimiter) => {
                [None, None]
            }
            Content::Undeclared => SEPARATORS.map(|it| numbers::standard(&text, it, content)),
            Content::Integer | Content::Number => {
                let (currency, bare) = numbers::split_currency(&text).unzip();
                self.currencies.extend(currency);
                SEPARATORS
                    .map(|it| numbers::standard(bare.as_deref().unwrap_or(&text), it, content))
            }
            Content::Date => ORDERS.map(|order| dates::standard(&text, order)),
            _ => return,
        };
        match content {
            Content::Date if dates::is_serial(&text) => {
                self.serial = self.serial.take().or_else(sample)
            }
            Content::Date => self.has_others = true,
            _ => self.has_others |= readings == [None, None],
        }
        let first = match readings {
            [Some(_), None] => &mut self.only[0],
            [None, Some(_)] => &mut self.only[1],
            [one, other] if one == other => return,
            _ => {
                self.ambiguous.take_if(|it| text.contains(',') && !it.text.contains(','));
                &mut self.ambiguous
            }
        };
        *first = first.take().or_else(sample);
    }

    fn shown(&self) -> [bool; 2] {
        self.only.each_ref().map(Option::is_some)
    }

    /// Which of the two conventions the column follows, given those that the file shows.
    fn convention(&self, in_file: [bool; 2]) -> Result<usize, String> {
        match (&self.only, &self.ambiguous, in_file) {
            ([Some(one), Some(other)], ..) => Err(format!(
                "has `{}` on line {} and `{}` on line {}, which are written in different ways",
                one.text, one.line, other.text, other.line
            )),
            ([None, Some(_)], ..) | ([None, None], Some(_), [false, true]) => Ok(1),
            ([Some(_), None], ..) | (_, None, _) | (.., [true, false]) => Ok(0),
            (_, Some(Sample { line, text }), _) => Err(format!(
                "has `{text}` on line {line}, and the file does not show how that is meant"
            )),
        }
    }
}

struct Survey<'a> {
    header: &'a [Heading],
    columns: Vec<Evidence>,
    delimiter: u8,
    conventions: Conventions,
    /// What all columns of numbers show, and all columns of dates.
    shown: [[bool; 2]; 2],
}

impl Survey<'_> {
    fn each(&self) -> impl Iterator<Item = (&Heading, &Evidence)> {
        self.header.iter().zip(&self.columns)
    }

    fn shown_by(&self, counts: impl Fn(&Heading, &Evidence) -> bool) -> [bool; 2] {
        [0, 1].map(|side| self.each().any(|(heading, it)| counts(heading, it) && it.shown()[side]))
    }

    fn spelling(&self, heading: &Heading, own: &Evidence) -> Result<Spelling> {
        let spelling = match heading.content {
            _ if self.holds_numbers(heading, own) => self.number_spelling(heading, own),
            Content::Date => self.date_spelling(own),
            Content::Time => Ok(Spelling::Times),
            _ => Ok(Spelling::AsWritten),
        };
        spelling.map_err(|problem| {
            let name = excerpt(heading.field.as_deref().unwrap_or_default());
            Error::invalid(format_args!(
                "column `{name}` {problem}. Nothing of the file was loaded"
            ))
        })
    }

    /// Spreadsheets that write decimal commas part their cells with semicolons.
    fn expects_commas(&self) -> bool {
        match self.conventions.decimal_separator {
            Some(separator) => separator == DecimalSeparator::Comma,
            None => self.delimiter == b';',
        }
    }

    /// Undeclared, `1,5` may be a list, unless the file is of a kind that has decimal commas.
    fn holds_numbers(&self, heading: &Heading, own: &Evidence) -> bool {
        match (heading.content, own.shown()) {
            (Content::Integer | Content::Number, _) => true,
            (Content::Undeclared, [has_points, has_commas]) => {
                !own.has_others && (!has_commas || (!has_points && self.expects_commas()))
            }
            _ => false,
        }
    }

    fn number_spelling(&self, heading: &Heading, own: &Evidence) -> Result<Spelling, String> {
        let spelling =
            if own.currencies.len() == 1 { Spelling::Amounts } else { Spelling::Numbers };
        if let Some(separator) = self.conventions.decimal_separator {
            return Ok(spelling(separator));
        }
        let [mut in_file, _] = self.shown;
        let has_comma = own.ambiguous.as_ref().is_some_and(|it| it.text.contains(','));
        if in_file == [false; 2] && !self.expects_commas() {
            if has_comma && heading.content == Content::Undeclared {
                return Ok(Spelling::AsWritten);
            }
            in_file[0] = !has_comma;
        }
        match own.convention(in_file) {
            Ok(side) => Ok(spelling(SEPARATORS[side])),
            Err(problem) => Err(format!(
                "{problem}. Give --decimal-separator point for 1,234.5, or comma for 1.234,5"
            )),
        }
    }

    fn date_spelling(&self, own: &Evidence) -> Result<Spelling, String> {
        if let Some(order) = self.conventions.date_order {
            return Ok(Spelling::Dates(order));
        }
        if let Some(Sample { line, text }) = own.serial.as_ref().filter(|_| !own.has_others) {
            return Err(format!(
                "has numbers such as `{text}` on line {line}. If they count days from 1900, as a \
                 spreadsheet does, give --date-order serial"
            ));
        }
        match own.convention(self.shown[1]) {
            Ok(side) => Ok(Spelling::Dates(ORDERS[side])),
            Err(problem) => Err(format!(
                "{problem}. Give --date-order dmy for the day first, or mdy for the month"
            )),
        }
    }
}

//! The forms that the values of each field took in one batch.

use foldhash::HashMap;
use jiter::{Jiter, Peek};

use crate::fault::{Fault, Outcome};
use crate::json;
use crate::name_index::folded;
use crate::rules::Rules;
use crate::types::MAX_COLUMN_DEPTH;
use crate::values::{Classes, Dialect, Scalar};

/// Ids used as names would otherwise take memory without end.
const MAX_MEMBERS: usize = 100_000;
/// Glue's limit for the name of a column.
const MAX_NAME_BYTES: usize = 255;

#[derive(Default)]
pub(super) struct ValueTypes {
    pub scalars: Classes,
    pub object: Option<Box<ObjectTypes>>,
    pub items: Option<Box<ValueTypes>>,
}

#[derive(Default)]
pub(super) struct ObjectTypes {
    /// In the order of first sight.
    pub members: Vec<Member>,
    /// Whether it had names that were not noted.
    pub overflowed: bool,
    by_spelling: HashMap<Box<[u8]>, usize>,
    by_folded_name: HashMap<String, usize>,
    count: u64,
}

pub(super) struct Member {
    pub name: String,
    pub types: ValueTypes,
    written: Box<[u8]>,
    is_hidden: bool,
    /// The first member whose name differs at most in letter case. It holds the next two.
    family: usize,
    /// The count of the object in which the family last stood, and as which member.
    last: (u64, usize),
    family_clashes: bool,
}

impl ValueTypes {
    pub fn is_null(&self) -> bool {
        self.scalars.is_empty() && self.object.is_none() && self.items.is_none()
    }
}

impl ObjectTypes {
    /// Those that were not always null.
    pub fn members_with_values(&self) -> impl Iterator<Item = &Member> {
        self.members.iter().filter(|member| !member.types.is_null())
    }

    /// Whether one object had this name in two letter cases, which makes them two fields.
    pub fn clashes(&self, member: &Member) -> bool {
        self.members[member.family].family_clashes
    }

    fn mark(&mut self, index: usize) {
        let family = self.members[index].family;
        let head = &mut self.members[family];
        head.family_clashes |= head.last.0 == self.count && head.last.1 != index;
        head.last = (self.count, index);
    }
}

pub(super) struct Survey<'r> {
    root: ObjectTypes,
    walker: Walker<'r>,
}

impl<'r> Survey<'r> {
    pub fn new(rules: &'r Rules) -> Self {
        Self {
            root: ObjectTypes::default(),
            walker: Walker { rules, room: MAX_MEMBERS, dialect: Dialect::Standard },
        }
    }

    pub fn root(&self) -> &ObjectTypes {
        &self.root
    }

    /// After a fault, the survey holds part of the row.
    pub fn add(&mut self, row: &[u8], dialect: Dialect) -> Outcome {
        self.walker.dialect = dialect;
        let mut input = Input { parser: json::parser(row), json: row };
        json::expect_object(&mut input.parser)?;
        if self.walker.object(&mut self.root, &mut input, 0)?
            > self.walker.rules.settings.max_columns
        {
            return Err(Fault::new("it has too many fields"));
        }
        Ok(input.parser.finish()?)
    }
}

struct Input<'a> {
    parser: Jiter<'a>,
    json: &'a [u8],
}

impl Input<'_> {
    fn rest(&self) -> &[u8] {
        self.json.get(self.parser.current_index()..).unwrap_or_default()
    }
}

struct Walker<'r> {
    rules: &'r Rules,
    room: usize,
    dialect: Dialect,
}

impl Walker<'_> {
    /// Returns how many members the object has.
    fn object(
        &mut self,
        types: &mut ObjectTypes,
        input: &mut Input<'_>,
        depth: usize,
    ) -> Outcome<usize> {
        types.count += 1;
        let (mut guess, mut count) = (0, 0);
        let mut name = input.parser.next_object_bytes()?;
        while let Some(written) = name {
            let index = match types.members.get(guess) {
                Some(member) if *member.written == *written => Some(guess),
                _ => self.find(types, written, depth)?,
            };
            let peek = input.parser.peek()?;
            match index {
                Some(index)
                    if !types.members[index].is_hidden && !self.is_placeholder(input, depth) =>
                {
                    types.mark(index);
                    self.value(&mut types.members[index].types, input, peek, depth + 1)?;
                }
                _ => input.parser.known_skip(peek)?,
            }
            (guess, count) = (index.map_or(guess, |index| index + 1), count + 1);
            name = input.parser.next_key_bytes()?;
        }
        Ok(count)
    }

    fn is_placeholder(&self, input: &Input<'_>, depth: usize) -> bool {
        depth == 0 && self.rules.placeholder.as_ref().is_some_and(|p| p.starts(input.rest()))
    }

    fn find(
        &mut self,
        types: &mut ObjectTypes,
        written: &[u8],
        depth: usize,
    ) -> Outcome<Option<usize>> {
        if let Some(index) = types.by_spelling.get(written) {
            return Ok(Some(*index));
        }
        let name = json::unescape(written)?.into_owned();
        if self.room == 0 || name.len() > MAX_NAME_BYTES {
            types.overflowed = true;
            return Ok(None);
        }
        self.room -= 1;
        let index = types.members.len();
        types.by_spelling.insert(written.into(), index);
        types.members.push(Member {
            types: ValueTypes::default(),
            written: written.into(),
            is_hidden: depth == 0 && self.rules.hides(&name),
            family: *types.by_folded_name.entry(folded(&name)).or_insert(index),
            last: (0, index),
            family_clashes: false,
            name,
        });
        Ok(Some(index))
    }

    fn value(
        &mut self,
        types: &mut ValueTypes,
        input: &mut Input<'_>,
        peek: Peek,
        depth: usize,
    ) -> Outcome {
        match peek {
            Peek::Null => input.parser.known_null()?,
            Peek::Object if let Some(class) = Classes::of_object(input.rest(), self.dialect) => {
                types.scalars.add(class);
                input.parser.known_skip(peek)?;
            }
            Peek::Object if depth < MAX_COLUMN_DEPTH => {
                self.object(types.object.get_or_insert_default(), input, depth)?;
            }
            Peek::Array if depth < MAX_COLUMN_DEPTH => {
                let items = types.items.get_or_insert_default();
                let mut next = input.parser.known_array()?;
                while let Some(peek) = next {
                    self.value(items, input, peek, depth + 1)?;
                    next = input.parser.array_step()?;
                }
            }
            _ => types
                .scalars
                .add(Classes::of(&Scalar::read(&mut input.parser, peek)?, self.dialect)),
        }
        Ok(())
    }
}

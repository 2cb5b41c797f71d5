//! `frazil changes`: one JSON line a change. A consumer advances only after its lines are flushed.

use std::io::{self, Write};
use std::pin::pin;
use std::time::Duration;

use frazil_base::{Error, Result};
use frazil_lake::catalog::TableName;
use frazil_lake::{Cursor, Lake};
use futures::TryStreamExt;
use futures::future::{Either, select};

use crate::json::Lines;
use crate::{ChangeReader, Consumer, Format, Start, Step, StreamPosition};

const POLL_INTERVAL: Duration = Duration::from_millis(500);
/// After a request to stop, the step under way has this long to finish, and so not be repeated.
const GRACE: Duration = Duration::from_secs(2);

#[derive(Clone, Debug, Default)]
pub struct PrintOptions {
    pub consumer: Option<String>,
    /// Ignored by a consumer that exists.
    pub from: Start,
    pub retract: bool,
    pub follow: bool,
    pub format: Format,
}

/// Prints to the end of the table, or with `follow` until `shutdown`. A closed pipe ends it quietly.
pub async fn print_changes(
    lake: &Lake,
    table: &TableName,
    options: PrintOptions,
    out: &mut impl Write,
    shutdown: impl Future<Output = ()>,
) -> Result<()> {
    let mut feed = Feed::open(lake, table, &options).await?;
    let mut shutdown = pin!(shutdown);
    loop {
        let progress = match select(pin!(feed.print_step(options.format, out)), &mut shutdown).await
        {
            Either::Left((progress, _)) => progress?,
            Either::Right(((), step)) => {
                return tokio::time::timeout(GRACE, step)
                    .await
                    .map_or(Ok(()), |last| last.map(drop));
            }
        };
        match progress {
            Progress::Behind => {}
            Progress::CaughtUp if options.follow => {
                if tokio::time::timeout(POLL_INTERVAL, &mut shutdown).await.is_ok() {
                    return Ok(());
                }
                feed.reload().await?;
            }
            Progress::CaughtUp | Progress::Closed => return Ok(()),
        }
    }
}

enum Progress {
    Behind,
    CaughtUp,
    Closed,
}

enum Feed {
    Named(Box<Consumer>),
    Anonymous(ChangeReader, StreamPosition),
}

impl Feed {
    async fn open(lake: &Lake, table: &TableName, options: &PrintOptions) -> Result<Self> {
        let PrintOptions { from, retract, .. } = *options;
        if let Some(name) = &options.consumer {
            return Ok(Self::Named(Box::new(
                Consumer::open(lake, table, name, from, retract).await?,
            )));
        }
        let reader = ChangeReader::open(lake, table, retract).await?;
        let place = reader.place_of(from).await?;
        Ok(Self::Anonymous(reader, place))
    }

    async fn reload(&mut self) -> Result<()> {
        match self {
            Self::Named(consumer) => consumer.reload().await,
            Self::Anonymous(reader, _) => reader.reload().await,
        }
    }

    async fn advance(&mut self, end: Cursor) -> Result<()> {
        match self {
            Self::Named(consumer) => consumer.advance(end).await?,
            Self::Anonymous(_, place) => *place = StreamPosition::After(end),
        }
        Ok(())
    }

    async fn print_step(&mut self, format: Format, out: &mut impl Write) -> Result<Progress> {
        let Step { mut changes, origin, end, is_last } = match self {
            Self::Named(consumer) => consumer.step().await?,
            Self::Anonymous(reader, place) => reader.step(place).await?,
        };
        while let Some(batch) = changes.try_next().await? {
            let lines = Lines::new(format, &origin, &batch)?;
            let lines = (0..batch.num_rows()).filter_map(|row| lines.line(row));
            let text: String = lines.map(|line| line + "\n").collect();
            match out.write_all(text.as_bytes()).and_then(|()| out.flush()) {
                Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {
                    return Ok(Progress::Closed);
                }
                Err(error) => return Err(Error::unavailable(error).during("cannot write changes")),
                Ok(()) => {}
            }
            // Reading may never wait, and a request to stop is seen only between polls.
            tokio::task::yield_now().await;
        }
        self.advance(end).await?;
        Ok(if is_last { Progress::CaughtUp } else { Progress::Behind })
    }
}

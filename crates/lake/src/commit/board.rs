//! Where the writers of one table leave claims and notes for each other.
//!
//! Both are hints. A claim that is lost costs a conflict, and one that is stale a second's wait. So
//! a storage failure here is logged and passed over, except in the listing, which shows the receipts.

use std::time::Duration;

use bytes::Bytes;
use frazil_base::Result;
use frazil_base::stored::Stored;
use futures::future::join_all;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep};
use uuid::Uuid;

use crate::custody::DROPPED;
use crate::{Kind, Lake, Table};

/// After this long, a claim whose commit has not landed is taken over.
pub(super) const SILENCE: Duration = Duration::from_secs(1);
const MAX_PATIENCE_MS: u64 = 30_000;
/// Recent claims stay, so that a writer with an old version of the table loses at once.
const CLAIMS_KEPT: i64 = 8;
const MAX_NOTES: usize = 256;

/// The right to commit one sequence number. Each takeover is a new round.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Claim {
    pub sequence: i64,
    pub round: u32,
}

#[derive(Serialize, Deserialize)]
struct ClaimTerms {
    patience_ms: u64,
}

impl Stored for ClaimTerms {
    const NAME: &'static str = "commit claim";
    const FORMAT: u32 = Kind::CommitClaim.format();
}

#[derive(Default)]
pub(super) struct Board {
    /// The oldest ones.
    pub notes: Vec<String>,
    /// What to take down once the next commit has landed.
    pub spent: Vec<String>,
    /// The sequence number of the newest receipt.
    pub landed: Option<i64>,
    pub is_dropped: bool,
    /// The highest sequence number that a writer has claimed.
    pub claimed: Option<i64>,
}

pub(super) fn hint<T>(result: Result<T>) -> Option<T> {
    result.inspect_err(|error| tracing::debug!(%error, "going on without a commit hint")).ok()
}

impl Lake {
    pub(crate) fn board_folder(&self, table: Uuid) -> String {
        self.home().board_folder(table)
    }

    /// Claims below `oldest_kept` no longer matter, nor does any receipt but the newest.
    pub(super) async fn list_board(&self, table: Uuid, oldest_kept: i64) -> Result<Board> {
        let (mut board, mut receipts) = (Board::default(), Vec::new());
        for object in self.storage().list(&self.board_folder(table)).await? {
            let mut words = object.uri.rsplit('/').next().unwrap_or_default().split('-');
            match (words.next(), words.next().and_then(|number| number.parse::<i64>().ok())) {
                (Some("note"), _) if board.notes.len() < MAX_NOTES => board.notes.push(object.uri),
                (Some("claim"), Some(sequence)) if sequence < oldest_kept => {
                    board.spent.push(object.uri)
                }
                (Some("claim"), sequence) => board.claimed = board.claimed.max(sequence),
                (Some("landed"), Some(sequence)) => receipts.push((sequence, object.uri)),
                (Some(DROPPED), _) => board.is_dropped = true,
                _ => {}
            }
        }
        receipts.sort();
        board.landed = receipts.pop().map(|(sequence, _)| sequence);
        board.spent.extend(receipts.into_iter().map(|(_, uri)| uri));
        if board.spent.len() < 2 * CLAIMS_KEPT as usize {
            board.spent.clear();
        }
        Ok(board)
    }
}

impl Table {
    fn claim_uri(&self, claim: Claim) -> String {
        format!("{}claim-{}-{}", self.lake().board_folder(self.uuid()), claim.sequence, claim.round)
    }

    pub(super) async fn claim(&self, claim: Claim, patience_ms: u64) -> bool {
        let Some(terms) = hint(ClaimTerms { patience_ms }.to_json()) else { return true };
        hint(self.lake().storage().put_if_absent(&self.claim_uri(claim), terms.into()).await)
            != Some(false)
    }

    /// How long the holder of a claim asked to be waited for. A withdrawn claim asks for nothing.
    pub(super) async fn patience_for(&self, claim: Claim) -> Duration {
        let json = hint(self.lake().storage().get(&self.claim_uri(claim)).await).flatten();
        let terms = json.and_then(|json| hint(ClaimTerms::from_json(&json)));
        Duration::from_millis(terms.map_or(0, |terms| terms.patience_ms.min(MAX_PATIENCE_MS)))
    }

    pub(super) async fn post_note(&self, note: Result<String>) -> String {
        let board = self.lake().board_folder(self.uuid());
        let uri = format!("{board}note-{:016}-{}", self.env().now_ms(), self.env().uuid());
        if let Some(note) = hint(note) {
            hint(self.lake().storage().put(&uri, note.into()).await);
        }
        uri
    }

    pub(super) async fn board(&self) -> Result<Board> {
        let oldest_kept = self.metadata().next_sequence_number() - CLAIMS_KEPT;
        self.lake().list_board(self.uuid(), oldest_kept).await
    }

    pub(super) async fn read_notes(&self, uris: &[String]) -> Vec<(String, Bytes)> {
        let contents = join_all(uris.iter().map(|uri| self.lake().storage().get(uri))).await;
        let read = |(uri, json): (&String, _)| Some((uri.clone(), hint::<Option<_>>(json)??));
        uris.iter().zip(contents).filter_map(read).collect()
    }

    pub(super) async fn take_down(&self, uris: &[String]) {
        if !uris.is_empty() {
            hint(self.lake().storage().delete(uris).await);
        }
    }

    /// Reserves the first free sequence number and waits until it is next, so that a stream of
    /// appends cannot starve slower work. Returns the table as it is then.
    pub(super) async fn wait_for_turn(
        &self,
        turn: &mut Option<Claim>,
        patience_ms: u64,
    ) -> Result<Table> {
        let next = self.metadata().next_sequence_number();
        if turn.is_none_or(|claim| claim.sequence < next) {
            *turn = None;
            for sequence in next..next + CLAIMS_KEPT {
                let claim = Claim { sequence, round: 0 };
                if self.claim(claim, patience_ms).await {
                    tracing::debug!(sequence, "reserved a sequence number");
                    *turn = Some(claim);
                    break;
                }
            }
        }
        let (mut table, mut moved) = (self.clone(), Instant::now());
        while turn.is_some_and(|claim| claim.sequence > table.metadata().next_sequence_number())
            && moved.elapsed() < SILENCE
        {
            sleep(Duration::from_millis(20)).await;
            let newer = table.reload().await?;
            if newer.metadata().last_sequence_number() > table.metadata().last_sequence_number() {
                moved = Instant::now();
            }
            table = newer;
        }
        Ok(table)
    }

    /// Withdraws a claim on a number that is still to come, so that nobody waits for it.
    pub(super) async fn give_up_turn(&self, turn: Option<Claim>) {
        let unused = turn.filter(|claim| claim.sequence >= self.metadata().next_sequence_number());
        self.take_down(unused.map(|claim| self.claim_uri(claim)).as_slice()).await;
    }
}

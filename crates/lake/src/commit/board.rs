//! Where the writers of one table leave claims and notes for each other.
//!
//! All of it is hints. A claim that is lost costs a conflict, and one that is stale a second's
//! wait. So a storage failure here is logged and passed over.

use std::time::Duration;

use bytes::Bytes;
use frazil_base::Result;
use frazil_base::stored::Stored;
use futures::future::join_all;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep};

use crate::Table;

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
    const FORMAT: u32 = 1;
}

#[derive(Default)]
pub(super) struct Posted {
    pub notes: Vec<(String, Bytes)>,
    pub spent_claims: Vec<String>,
}

fn hint<T>(result: Result<T>) -> Option<T> {
    result.inspect_err(|error| tracing::debug!(%error, "going on without a commit hint")).ok()
}

impl Table {
    fn board(&self) -> String {
        format!("{}/", self.lake().internal(&format!("commits/{}", self.uuid())))
    }

    fn claim_uri(&self, claim: Claim) -> String {
        format!("{}claim-{}-{}", self.board(), claim.sequence, claim.round)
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
        let uri = format!("{}note-{:016}-{}", self.board(), self.env().now_ms(), self.env().uuid());
        if let Some(note) = hint(note) {
            hint(self.lake().storage().put(&uri, note.into()).await);
        }
        uri
    }

    /// The oldest notes, and the claims that no longer matter.
    pub(super) async fn read_board(&self) -> Posted {
        let (storage, board) = (self.lake().storage(), self.board());
        let (mut notes, mut spent_claims) = (Vec::new(), Vec::new());
        let oldest_kept = self.metadata().next_sequence_number() - CLAIMS_KEPT;
        for object in hint(storage.list(&board).await).unwrap_or_default() {
            let mut words = object.uri.rsplit('/').next().unwrap_or_default().split('-');
            match (words.next(), words.next().and_then(|number| number.parse::<i64>().ok())) {
                (Some("note"), _) if notes.len() < MAX_NOTES => notes.push(object.uri),
                (Some("claim"), Some(sequence)) if sequence < oldest_kept => {
                    spent_claims.push(object.uri)
                }
                _ => {}
            }
        }
        if spent_claims.len() < CLAIMS_KEPT as usize {
            spent_claims.clear();
        }
        let contents = join_all(notes.iter().map(|uri| storage.get(uri))).await;
        let notes =
            notes.into_iter().zip(contents).filter_map(|(uri, json)| Some((uri, hint(json)??)));
        Posted { notes: notes.collect(), spent_claims }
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

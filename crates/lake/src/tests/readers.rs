//! The two ways to read what changed.

use frazil_base::{ErrorKind, Offset};

use super::site::*;
use crate::{Cursor, Operation, Read, Rewrite, Table, TableKind, raise_offset};

async fn appended(table: &Table, cursor: &Cursor) -> Vec<i64> {
    ids_in(table.appended_since(cursor).await.unwrap().read(Read::columns(["id"]))).await
}

async fn is_lost(table: &Table, cursor: &Cursor) -> bool {
    table.appended_since(cursor).await.is_err_and(|error| error.kind() == ErrorKind::HistoryLost)
}

#[tokio::test(start_paused = true)]
async fn reading_by_position_survives_packing_and_expiry() {
    let site = Site::new();
    let table = deliver(&site.numbers(TableKind::Append).await, 0, 0..5).await;
    let cursor = table.cursor();
    let table = deliver(&deliver(&table, 0, 5..7).await, 1, 0..2).await;
    let caught_up = table.cursor();
    foreign::expire_all_but_head(&commit(&table, &packing(&table).await).await).await;

    let table = site.load().await;
    assert_eq!(appended(&table, &cursor).await, [5, 6, 1000, 1001]);
    assert_eq!(appended(&table, &Cursor::default()).await.len(), 9);
    let nothing = table.appended_since(&caught_up).await.unwrap();
    assert!(nothing.files.is_empty() && !nothing.rows_changed());
}

#[tokio::test(start_paused = true)]
async fn reading_in_steps_gives_each_row_once_while_the_table_moves() {
    let mut table = Site::new().numbers(TableKind::Append).await;
    for batch in 0..6 {
        table = deliver(&table, batch as i32 % 2, batch / 2 * 3..batch / 2 * 3 + 3).await;
    }
    let foreign_rows = arrow::array::Int64Array::from(vec![-1]);
    table = add(&table, batch_of([("id", std::sync::Arc::new(foreign_rows) as _)])).await;
    let (mut cursor, mut seen) = (Cursor::default(), Vec::new());
    for step in 0..4 {
        let rows = table.appended_since(&cursor).await.unwrap().first(4).await.unwrap();
        seen.extend(ids_in(rows.read(Read::default())).await);
        cursor = rows.end().clone();
        if step == 0 {
            assert_eq!(seen, [0, 1, 2]);
            table = deliver(&commit(&table, &packing(&table).await).await, 2, 0..2).await;
        }
    }
    seen.sort();
    assert_eq!(seen, ids(&table).await[1..]);
    assert_eq!(cursor, table.cursor());
}

#[tokio::test(start_paused = true)]
async fn a_step_through_one_large_file_reads_only_its_own_row_groups() {
    const GROUP: i64 = 512 * 1024;
    let table = Site::new().numbers(TableKind::Append).await;
    let mut batch = cut(&table, 0, 3 * GROUP - 1..3 * GROUP).await.unwrap();
    let groups = [0, 1, 2].map(|group| rows(0, group * GROUP..(group + 1) * GROUP, group));
    batch.files = write(&table, &groups).await;
    table.append(&batch).await.unwrap();

    let (table, mut cursor) = (table.reload().await.unwrap(), Cursor::default());
    for group in 0..3 {
        let all = table.appended_since(&cursor).await.unwrap();
        let step = all.first(1).await.unwrap();
        for step in [&step, &all.ending_at(step.end())] {
            let open = table.open(&step.files[0]).await.unwrap();
            assert_eq!(step.row_groups(&step.files[0], &open), [group as usize]);
        }
        let ids = ids_in(step.read(Read::columns(["id"]))).await;
        assert!(ids.into_iter().eq(group * GROUP..(group + 1) * GROUP));
        cursor = step.end().clone();
    }
    assert_eq!(cursor, table.cursor());
}

#[tokio::test(start_paused = true)]
async fn a_reader_ahead_of_a_rollback_or_behind_retention_gets_an_error() {
    let first = deliver(&Site::new().numbers(TableKind::Append).await, 0, 0..5).await;
    let second = deliver(&first, 0, 5..10).await;
    let table = foreign::roll_back(&second, head(&first)).await;
    assert!(is_lost(&table, &second.cursor()).await);

    let table = deliver(&table, 0, 5..10).await;
    let removed = table.files().await.unwrap();
    let retention = Rewrite { removed, ..Rewrite::new(Operation::Delete) };
    let raise_floor = |position: &mut crate::Position| {
        raise_offset(&mut position.floor, SOURCE, 0, Offset(10));
        true
    };
    table.rewrite(&retention, raise_floor).await.unwrap();
    let table = deliver(&table.reload().await.unwrap(), 0, 10..12).await;
    assert!(is_lost(&table, &first.cursor()).await);
    assert_eq!(appended(&table, &table.earliest_cursor()).await, [10, 11]);
}

#[tokio::test(start_paused = true)]
async fn undoing_a_rollback_leaves_no_gap() {
    let first = deliver(&Site::new().numbers(TableKind::Append).await, 0, 0..2).await;
    let abandoned = deliver(&first, 0, 2..8).await;
    let table = deliver(&foreign::roll_back(&abandoned, head(&first)).await, 0, 2..4).await;
    let cursor = table.cursor();
    let table = foreign::roll_back(&table, head(&abandoned)).await;
    assert_eq!(appended(&table, &cursor).await, span(4..8));
    assert_eq!(appended(&deliver(&table, 0, 8..9).await, &cursor).await, span(4..9));
}

#[tokio::test(start_paused = true)]
async fn undoing_a_rollback_that_only_another_engine_built_on_leaves_no_gap() {
    let first = deliver(&Site::new().numbers(TableKind::Append).await, 0, 0..2).await;
    let newest = deliver(&first, 0, 2..8).await;
    let table = foreign::roll_back(&newest, head(&first)).await;
    let table = foreign::snapshot(&table, Operation::Replace).await;
    let restored = foreign::roll_back(&table, head(&newest)).await;
    assert_eq!(appended(&restored, &table.cursor()).await, span(2..8));
}

#[tokio::test(start_paused = true)]
async fn another_engines_write_shows_and_its_packing_does_not() {
    let table = deliver(&Site::new().numbers(TableKind::Append).await, 0, 0..5).await;
    let cursor = table.cursor();
    let table = foreign::snapshot(&table, Operation::Replace).await;
    assert!(!table.appended_since(&cursor).await.unwrap().rows_changed());
    let table = deliver(&foreign::snapshot(&table, Operation::Delete).await, 0, 5..6).await;
    assert!(table.appended_since(&cursor).await.unwrap().rows_changed());
}

#[tokio::test(start_paused = true)]
async fn a_difference_gives_what_left_and_what_came_and_nets_out_what_moved() {
    let table = deliver(&Site::new().numbers(TableKind::Keyed).await, 0, 0..5).await;
    let table = commit(&table, &deleting(&table, &[0]).await).await;
    let cursor = table.cursor();
    let table = deliver(&commit(&table, &deleting(&table, &[2]).await).await, 0, 5..7).await;
    let packed = commit(&table, &packing(&table).await).await;
    for (table, rows_a_pass) in [(&table, 100), (&packed, 100), (&packed, 2)] {
        let difference = table.changed_since(&cursor).await.unwrap();
        let difference = difference.net_in_passes(rows_a_pass).await.unwrap();
        assert_eq!(ids_in(difference.read_removed(Read::default())).await, [2]);
        assert_eq!(ids_in(difference.read_added(Read::default())).await, [5, 6]);
    }
    let expired = foreign::expire_all_but_head(&packed).await;
    assert_eq!(expired.changed_since(&cursor).await.err().unwrap().kind(), ErrorKind::HistoryLost);
}

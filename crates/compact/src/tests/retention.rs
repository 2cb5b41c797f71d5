use frazil_base::ErrorKind;
use frazil_definitions::TableSettings;
use frazil_lake::offset_of;

use super::fixture::{Change, DAY_MS, HOUR_MS, Shop, TOPIC, rows, set};
use crate::due;

async fn logged(shop: &Shop) -> u64 {
    shop.log().await.files().await.unwrap().iter().map(|file| file.rows()).sum()
}

#[tokio::test(start_paused = true)]
async fn a_changelog_day_goes_seven_days_after_its_merge_and_not_after_its_ingest() {
    let shop = Shop::keyed(0).await;
    let start = shop.log().await.cursor();
    shop.ingest(0, &Change::creates(0..3)).await;
    shop.wait(30 * DAY_MS);
    shop.compact().await;
    shop.wait(7 * DAY_MS - HOUR_MS);
    shop.ingest(0, &[Change::update(10, 0, "paid")]).await;
    shop.force().await;
    assert_eq!(logged(&shop).await, 4);

    shop.wait(HOUR_MS);
    assert_eq!(shop.compact().await.tables[1].rows_past_retention, 3);
    let log = shop.log().await;
    assert_eq!((logged(&shop).await, offset_of(&log.position().floor, TOPIC, 0).0), (1, 3));
    assert_eq!(log.appended_since(&start).await.err().unwrap().kind(), ErrorKind::HistoryLost);

    shop.ingest(0, &[Change::update(11, 1, "paid"), Change::delete(12, 2)]).await;
    shop.compact().await;
    assert_eq!(shop.stored().await, rows(&[(0, "paid", "body 0"), (1, "paid", "body 1")]));
}

#[tokio::test(start_paused = true)]
async fn a_reader_that_lags_keeps_its_history_until_its_hold_lapses() {
    let shop = Shop::keyed(0).await;
    let start = shop.log().await.cursor();
    shop.ingest(0, &Change::creates(0..3)).await;
    shop.compact().await;
    shop.wait(8 * DAY_MS);
    shop.log().await.hold("consumer", &start).await.unwrap();
    shop.force().await;
    assert_eq!(logged(&shop).await, 3);
    shop.wait(8 * DAY_MS);
    shop.compact().await;
    assert_eq!(logged(&shop).await, 0);
}

#[tokio::test(start_paused = true)]
async fn a_key_change_keeps_a_value_that_is_older_than_the_changelog() {
    let shop = Shop::keyed_with(0, |table| set(table, TableSettings::CHANGELOG_RETENTION, 1)).await;
    shop.ingest(0, &[Change::create(1, 1, "new", "large")]).await;
    shop.compact().await;
    shop.wait(2 * DAY_MS);
    shop.compact().await;
    assert_eq!(logged(&shop).await, 0);

    let [departure, arrival] = Change::move_key(2, 1, 2, "moved");
    shop.ingest(0, &[departure]).await;
    for _ in 0..4 {
        shop.force().await;
        shop.wait(3 * HOUR_MS);
    }
    shop.ingest(1, &[arrival]).await;
    shop.compact().await;
    assert_eq!(shop.stored().await, rows(&[(2, "moved", "large")]));
}

#[tokio::test(start_paused = true)]
async fn an_append_table_loses_exactly_its_old_rows_even_from_a_packed_file() {
    let shop = Shop::appended(|table| set(table, TableSettings::RETENTION, 8 * DAY_MS)).await;
    shop.ingest(0, &Change::creates(0..2)).await;
    shop.wait(4 * DAY_MS);
    shop.ingest(0, &Change::creates(2..4)).await;
    shop.force().await;
    let caught_up = shop.table().await.cursor();

    shop.wait(5 * DAY_MS);
    assert_eq!(due(&shop.table().await).await.unwrap().unwrap().work, "rows past retention");
    assert_eq!(shop.compact().await.tables[0].rows_past_retention, 2);
    assert_eq!(Vec::from_iter(shop.stored().await.into_keys()), [2, 3]);
    let appended = shop.table().await.appended_since(&caught_up).await.unwrap();
    assert!(appended.rows_changed() && appended.estimated_rows() == 0);

    shop.wait(4 * DAY_MS);
    shop.compact().await;
    let table = shop.table().await;
    assert_eq!((logged(&shop).await, offset_of(&table.position().floor, TOPIC, 0).0), (0, 4));
    assert_eq!(offset_of(&table.position().offsets(), TOPIC, 0).0, 4);
}

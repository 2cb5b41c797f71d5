//! Gives a table the columns that its source states, where nothing has to be inferred.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arrow::datatypes::{FieldRef, Fields};
use frazil_base::{Error, Result};
use frazil_keyed::{Cut, Keeping, Live, catching_up, has_kept_columns, keyed_table_of};
use frazil_lake::columns::{DELETED_AT, is_bookkeeping};
use frazil_lake::{Alteration, Table};

use super::base::Route;
use super::tables::{Fitting, Properties};
use crate::chunk::Stated;
use crate::convert::Plan;

impl Route {
    fn altering_property(&self) -> String {
        format!("frazil.altering.{}", self.spec.pipeline.position_name())
    }

    /// A change of columns takes several commits, and a run may die between them.
    pub(crate) fn is_altering(&self, table: &Table) -> bool {
        table.property(&self.altering_property()).is_some()
    }

    pub(super) async fn settle_stated(
        &self,
        mut table: Option<Table>,
        stated: &Stated,
    ) -> Result<(Arc<Plan>, Table)> {
        let property = self.stated_property();
        let is_new = (table.as_ref())
            .is_none_or(|it| it.property(&property) != Some(&stated.text) || self.is_altering(it));
        if is_new {
            let plan = self.plan_for(stated.shape.clone(), None, false).await?;
            let before = match table {
                Some(table) => table,
                // It says from the start whose columns it has, so a run with others adds none.
                None => self.find_or_create(None, &plan, self.starting_to_follow(stated)).await?,
            };
            self.tidy_keyed_table(&before).await?;
            let altered = before.alter(|table| self.making_way(table, stated, &plan)).await?;
            self.tidy_keyed_table(&altered).await?;
            table = Some(altered);
        }
        let mut plan = self.plan_for(stated.shape.clone(), table.as_ref(), false).await?;
        let fitting = Fitting { remembers_shape: false, chosen_anew: &[] };
        let mut table = self.fit_table(table, &plan, fitting).await?;
        // A new column may have taken a name that another once had.
        if table.former_names() != plan.renamed {
            plan = self.plan_for(stated.shape.clone(), Some(&table), false).await?;
        }
        if is_new {
            self.tidy_keyed_table(&table).await?;
            let finished = |now: &Table| {
                let last_step = match now.property(&property) {
                    None => Some((property.clone(), Some(stated.text.clone()))),
                    Some(text) => (text == stated.text).then(|| (self.altering_property(), None)),
                };
                Ok(Alteration { properties: last_step.into_iter().collect(), ..Default::default() })
            };
            table = table.alter(finished).await?;
        }
        match table.property(&property) == Some(&stated.text)
            && table.former_names() == plan.renamed
        {
            true => Ok((plan, table)),
            false => Err(overtaken()),
        }
    }

    fn starting_to_follow(&self, stated: &Stated) -> Properties {
        let followed = (self.stated_property(), Some(stated.text.clone()));
        [followed, (self.altering_property(), Some("true".into()))].into()
    }

    /// Renames and drops, in the commit that says which columns the table now follows.
    fn making_way(&self, table: &Table, stated: &Stated, plan: &Plan) -> Result<Alteration> {
        let (property, mut alteration) = (self.stated_property(), Alteration::default());
        let (Some(transform), stored) = (&plan.transform, table.property(&property)) else {
            return Ok(alteration);
        };
        if stored == Some(&stated.text) {
            return Ok(alteration);
        } else if stored != stated.follows.as_deref() {
            return Err(overtaken());
        }
        let (former_names, is_given) =
            (table.former_names(), |it: &str| transform.columns.find(it).is_some());
        let present = |name: &String| former_names.get(name).unwrap_or(name).clone();
        let renamed = stated.renamed.iter().filter(|(old, new)| !is_given(old) && is_given(new));
        alteration.renamed = renamed.map(|(old, new)| (present(old), new.clone())).collect();
        alteration.dropped =
            stated.dropped.iter().filter(|it| !is_given(it)).map(present).collect();

        let renamed = table.as_altered(&Alteration {
            renamed: alteration.renamed.clone(),
            ..Default::default()
        })?;
        // Such a column is added anew. The source copies again only for a change of its own.
        let retyped = transform.columns_reading(|field| stated.retyped.contains(field));
        let cannot_follow = |column: &&FieldRef| {
            let (columns, replaceable) =
                (Fields::from([(*column).clone()]), [column.name().clone()].into());
            let has = renamed.arrow_schema().field_with_name(column.name());
            retyped.contains(column.name())
                && has.is_ok_and(|has| has.data_type() != column.data_type())
                && renamed
                    .as_altered(&Alteration { columns, replaceable, ..Default::default() })
                    .is_err()
        };
        alteration
            .dropped
            .extend(transform.columns.iter().filter(cannot_follow).map(|it| it.name().clone()));
        let key = BTreeSet::from_iter(renamed.key());
        let is_same_key =
            key == transform.key.iter().cloned().collect() && key.is_disjoint(&alteration.dropped);
        if !key.is_empty() && !is_same_key {
            return Err(Error::needs_repair(format_args!(
                "the key of {} has other columns or types than that of table {1}. Run DROP TABLE {1}, \
                 and it is copied again.",
                self.topic(),
                self.spec.table()
            )));
        }
        Ok(Alteration { properties: self.starting_to_follow(stated), fences: true, ..alteration })
    }

    /// A merge drops no column, comes only with rows, and finds columns by name. So the keyed
    /// table must follow each step of the changelog's.
    async fn tidy_keyed_table(&self, changelog: &Table) -> Result<()> {
        const ATTEMPTS: usize = 5;
        for _ in 0..ATTEMPTS {
            let Some(keyed) = keyed_table_of(changelog).await? else { return Ok(()) };
            // Read second, or a run that was overtaken would drop the columns of a later one.
            let alteration = self.following(&keyed, &changelog.reload().await?);
            let wanted = |now: &Table| match has_kept_columns(&keyed, now) {
                true => Ok(alteration.clone()),
                false => Ok(Alteration::default()),
            };
            let altered = keyed.alter(wanted).await?;
            if has_kept_columns(&keyed, &altered) {
                return Ok(());
            }
            Live::open(altered).await?.publish().await?;
        }
        Err(overtaken())
    }

    fn following(&self, keyed: &Table, changelog: &Table) -> Alteration {
        let (renamed, cuts) = (changelog.former_names(), self.spec.pipeline.position_name());
        let names = keyed.arrow_schema().fields().iter().map(|field| field.name());
        let is_gone = |name: &&String| {
            let is_own =
                is_bookkeeping(name) || *name == DELETED_AT && Keeping::of(changelog).is_soft;
            !is_own && !renamed.contains_key(*name) && changelog.column(name).is_err()
        };
        Alteration {
            dropped: names.filter(is_gone).cloned().collect(),
            properties: BTreeMap::from([(Cut::PROPERTY.to_owned(), Some(cuts.to_owned()))]),
            ..catching_up(changelog)
        }
    }
}

fn overtaken() -> Error {
    Error::unavailable("another run changed the table's columns. The next run goes on from there.")
}

#[cfg(test)]
mod tests {
    use arrow::datatypes::{DataType, Field};
    use frazil_base::{Env, ErrorKind};
    use frazil_definitions::Definitions;
    use frazil_formats::Shape;
    use frazil_lake::Lake;

    use super::*;
    use crate::Ingestor;

    fn stating(names: &[&str]) -> Stated {
        let fields = Vec::from_iter(names.iter().map(|it| Field::new(*it, DataType::Int64, true)));
        Stated {
            shape: Shape::stated(&fields, vec!["id".into()], &BTreeMap::new()).unwrap(),
            renamed: BTreeMap::new(),
            dropped: BTreeSet::new(),
            retyped: BTreeSet::new(),
            follows: None,
            text: names.join(" "),
        }
    }

    async fn route() -> Arc<Route> {
        route_in(&Lake::in_memory(Env::system()), "*").await
    }

    async fn route_in(lake: &Lake, columns: &str) -> Arc<Route> {
        let script = "CREATE TABLE db WITH (connector = 'postgres-cdc', tables = '*',
              url = 'postgres://app@127.0.0.1:9/shop');
            CREATE STREAMING PIPELINE p AS INSERT INTO n.\"{table}\" SELECT * FROM db;";
        let definitions =
            Definitions::from_script(&script.replace("SELECT *", &format!("SELECT {columns}")))
                .unwrap();
        let ingestor = Ingestor::open(lake, &definitions, "p").await;
        ingestor.unwrap().route("public.orders")
    }

    #[tokio::test]
    async fn dropping_a_column_that_is_not_there_yet_voids_the_commit_that_would_add_it() {
        let route = route().await;
        let (_, before) = route.settle_stated(None, &stating(&["id"])).await.unwrap();
        let next = Stated {
            dropped: ["late".to_owned()].into(),
            follows: Some("id".into()),
            text: "id again".into(),
            ..stating(&["id"])
        };
        let (_, after) = route.settle_stated(Some(before.clone()), &next).await.unwrap();
        assert_eq!(after.arrow_schema(), before.arrow_schema());
        assert!(after.metadata().last_column_id() > before.metadata().last_column_id());
    }

    #[tokio::test]
    async fn a_column_that_its_query_now_computes_in_another_type_outlives_a_change_of_the_others()
    {
        let lake = Lake::in_memory(Env::system());
        let first = route_in(&lake, "id, CAST(id AS DOUBLE) AS x").await;
        let (_, before) = first.settle_stated(None, &stating(&["id"])).await.unwrap();
        let next = Stated { follows: Some("id".into()), ..stating(&["id", "late"]) };
        let second = route_in(&lake, "id, id * 1.5 AS x").await;
        let (_, after) = second.settle_stated(Some(before.clone()), &next).await.unwrap();
        let id_of_x = |it: &Table| it.metadata().current_schema().field_id_by_name("x").unwrap();
        assert_eq!(id_of_x(&after), id_of_x(&before));
    }

    #[tokio::test]
    async fn a_run_with_older_columns_adds_none_to_a_table_that_another_is_making() {
        let route = route().await;
        let (older, newer) = (stating(&["id", "gone"]), stating(&["id", "kept"]));
        let plan = route.plan_for(newer.shape.clone(), None, false).await.unwrap();
        route.find_or_create(None, &plan, route.starting_to_follow(&newer)).await.unwrap();

        let refusal = route.settle_stated(None, &older).await.err().unwrap();
        assert_eq!(refusal.kind(), ErrorKind::Unavailable);
        let (_, changelog) = route.settle_stated(None, &newer).await.unwrap();
        assert!(!route.is_altering(&changelog));
        for table in [keyed_table_of(&changelog).await.unwrap().unwrap(), changelog] {
            assert!(table.column("kept").is_ok() && table.column("gone").is_err());
        }
    }
}

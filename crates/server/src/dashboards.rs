//! Saved dashboards: one object each under `_frazil/dashboards/`. The last save wins.

use frazil_base::stored::Stored;
use frazil_base::{Error, Result};
use frazil_lake::{Kind, Lake};
use serde::{Deserialize, Serialize};

const MAX_NAME_BYTES: usize = 64;
const MAX_PANELS: usize = 50;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Dashboard {
    #[serde(default)]
    pub name: String,
    pub title: String,
    #[serde(default = "default_refresh_seconds")]
    pub refresh_seconds: u32,
    pub panels: Vec<Panel>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Panel {
    pub title: String,
    pub sql: String,
    /// How the console draws the result, which the server only keeps.
    #[serde(flatten)]
    pub look: serde_json::Map<String, serde_json::Value>,
}

impl Stored for Dashboard {
    const NAME: &'static str = "dashboard";
    const FORMAT: u32 = Kind::Dashboard.format();
}

fn default_refresh_seconds() -> u32 {
    10
}

pub async fn save(lake: &Lake, name: &str, dashboard: Dashboard) -> Result<Dashboard> {
    if dashboard.panels.len() > MAX_PANELS {
        return Err(Error::invalid(format_args!(
            "a dashboard has at most {MAX_PANELS} panels. Split this one."
        )));
    }
    let dashboard = Dashboard { name: name.into(), ..dashboard };
    lake.store(&uri(lake, name)?, &dashboard).await?;
    Ok(dashboard)
}

pub async fn load(lake: &Lake, name: &str) -> Result<Dashboard> {
    let missing = || Error::not_found(format_args!("there is no dashboard named {name}"));
    lake.load(&uri(lake, name)?).await?.ok_or_else(missing)
}

pub async fn list(lake: &Lake) -> Result<Vec<Dashboard>> {
    let mut dashboards = Vec::new();
    for object in lake.objects(Kind::Dashboard).await? {
        dashboards.extend(lake.load::<Dashboard>(&object.info.uri).await?);
    }
    Ok(dashboards)
}

pub async fn delete(lake: &Lake, name: &str) -> Result<()> {
    lake.storage().delete(&[uri(lake, name)?]).await
}

fn uri(lake: &Lake, name: &str) -> Result<String> {
    let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
    if name.is_empty() || name.len() > MAX_NAME_BYTES || !is_plain {
        return Err(Error::invalid(format_args!(
            "{name:?} cannot name a dashboard. Use up to {MAX_NAME_BYTES} letters, digits, - and _."
        )));
    }
    Ok(lake.path(Kind::Dashboard, format_args!("{name}.json")))
}

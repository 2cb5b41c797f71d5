//! A small, atomic REST catalog that a test can make misbehave. It also plays an S3 that answers
//! every GET under `/bucket` with the access key that signed it.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::State;
use axum::http::{HeaderMap, Method, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use frazil_base::Env;
use iceberg::spec::{
    FormatVersion, SortOrder, TableMetadata, TableMetadataBuilder, UnboundPartitionSpec,
};
use iceberg::{TableRequirement, TableUpdate};
use parking_lot::{Mutex, MutexGuard};
use serde_json::{Value, from_value, json};

const PAGE: usize = 2;

pub(super) enum Fault {
    /// Answers with this status and AWS error code, and does nothing.
    Refuse(u16, &'static str),
    /// Does the work, then answers with this status and no JSON.
    LandThenAnswer(u16),
}

#[derive(Default)]
pub(super) struct World {
    /// For the next requests to the catalog's routes.
    pub faults: VecDeque<Fault>,
    /// The bearer token that requests must carry, if any.
    pub token: Option<String>,
    pub tokens_issued: u32,
    /// Whether each load hands out a new access key.
    pub vends: bool,
    pub last_authorization: String,
    pub last_query: String,
    keys_vended: u32,
    namespaces: Vec<String>,
    tables: BTreeMap<(String, String), TableMetadata>,
    views: BTreeMap<(String, String), Value>,
}

pub(super) struct RestServer {
    pub url: String,
    world: Arc<Mutex<World>>,
}

impl RestServer {
    pub async fn start() -> Self {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let world = Arc::new(Mutex::new(World::default()));
        let router = axum::Router::new().fallback(handle).with_state(world.clone());
        tokio::spawn(axum::serve(listener, router).into_future());
        Self { url, world }
    }

    pub fn world(&self) -> MutexGuard<'_, World> {
        self.world.lock()
    }
}

async fn handle(
    State(world): State<Arc<Mutex<World>>>,
    method: Method,
    uri: Uri,
    headers: HeaderMap,
    body: Bytes,
) -> Response {
    let mut world = world.lock();
    let authorization = headers.get("authorization").map_or("", |value| value.to_str().unwrap());
    world.last_authorization = authorization.to_owned();
    world.last_query = uri.query().unwrap_or_default().to_owned();
    let path: Vec<_> = uri.path().split('/').skip(1).collect();
    let (status, answer) = match path[..] {
        ["bucket", ..] => {
            return authorization.split(['=', '/']).nth(1).unwrap().to_owned().into_response();
        }
        ["v1", "oauth", "tokens"] => world.issue_token(&String::from_utf8_lossy(&body)),
        _ if world
            .token
            .as_ref()
            .is_some_and(|token| authorization != format!("Bearer {token}")) =>
        {
            (401, json!({"error": {"message": "who are you?"}}))
        }
        ["v1", "config"] => {
            (200, json!({"defaults": {"prefix": "wrong"}, "overrides": {"prefix": "a%2Fb"}}))
        }
        ["v1", "a%2Fb", "namespaces", ref route @ ..] => {
            let fault = world.faults.pop_front();
            if let Some(Fault::Refuse(status, code)) = fault {
                return (StatusCode::from_u16(status).unwrap(), [("x-amzn-errortype", code)])
                    .into_response();
            }
            let answer = world.route(
                method.as_str(),
                route,
                serde_json::from_slice(&body).unwrap_or_default(),
            );
            match fault {
                Some(Fault::LandThenAnswer(status)) => (status, "<html>".into()),
                _ => answer,
            }
        }
        _ => (404, Value::Null),
    };
    (StatusCode::from_u16(status).unwrap(), answer.to_string()).into_response()
}

impl World {
    fn issue_token(&mut self, form: &str) -> (u16, Value) {
        if form != "grant_type=client_credentials&client_id=me&client_secret=hunter2&scope=catalog"
        {
            return (400, json!({"error": "invalid_client"}));
        }
        self.tokens_issued += 1;
        self.token = Some(format!("token-{}", self.tokens_issued));
        (200, json!({"access_token": self.token, "expires_in": 1000}))
    }

    fn route(&mut self, method: &str, route: &[&str], body: Value) -> (u16, Value) {
        let name = route.get(2).copied().or(body["name"].as_str()).unwrap_or_default();
        let key = (route.first().copied().unwrap_or_default().to_owned(), name.to_owned());
        let is_taken = self.tables.contains_key(&key) || self.views.contains_key(&key);
        let found = |is_there: bool| (if is_there { 200 } else { 404 }, json!({}));
        match (method, route) {
            ("GET", []) => {
                self.page("namespaces", self.namespaces.iter().map(|name| json!([name])))
            }
            ("POST", []) => {
                self.namespaces.push(body["namespace"][0].as_str().unwrap().to_owned());
                found(true)
            }
            _ if !self.namespaces.contains(&key.0) => found(false),
            ("GET", [_]) => found(true),
            ("GET", [_, "tables"]) => {
                let inside = self.tables.keys().filter(|(namespace, _)| *namespace == key.0);
                self.page("identifiers", inside.map(|(_, name)| json!({"name": name})))
            }
            ("POST", [_, _]) if is_taken => (409, Value::Null),
            ("POST", [_, "tables"]) => self.store(key, first_version(&body)),
            ("DELETE", [_, "tables", _]) => found(self.tables.remove(&key).is_some()),
            ("DELETE", [_, "views", _]) => found(self.views.remove(&key).is_some()),
            ("GET", [_, "views", _]) => {
                self.views.get(&key).map_or(found(false), |view| (200, view.clone()))
            }
            ("POST", [_, "views"]) => {
                let metadata = json!({
                    "view-uuid": Env::system().uuid(),
                    "current-version-id": body["view-version"]["version-id"],
                    "versions": [body["view-version"]],
                    "schemas": [body["schema"]],
                });
                self.views.insert(key, json!({"metadata": metadata}));
                found(true)
            }
            ("POST", [_, "views", _]) => {
                let view = &mut self.views.get_mut(&key).unwrap()["metadata"];
                update_view(view, &body["updates"]).map_or((400, Value::Null), |()| found(true))
            }
            _ => match self.tables.get(&key).cloned() {
                None => found(false),
                Some(table) if method == "GET" => self.store(key, table),
                Some(table) => next_version(table, &body)
                    .map_or_else(|status| (status, Value::Null), |next| self.store(key, next)),
            },
        }
    }

    fn page(&self, member: &str, items: impl Iterator<Item = Value>) -> (u16, Value) {
        let start =
            self.last_query.strip_prefix("pageToken=").map_or(0, |token| token.parse().unwrap());
        let items: Vec<_> = items.skip(start).take(PAGE).collect();
        let token = (items.len() == PAGE).then(|| (start + PAGE).to_string());
        (200, json!({member: items, "next-page-token": token}))
    }

    fn store(&mut self, key: (String, String), table: TableMetadata) -> (u16, Value) {
        let mut answer =
            json!({"metadata-location": "s3://bucket/t/metadata/v.json", "metadata": table});
        self.tables.insert(key, table);
        if self.vends {
            self.keys_vended += 1;
            let keys = |id: String| json!({"s3.access-key-id": id, "s3.secret-access-key": "s"});
            answer["storage-credentials"] = json!([
                {"prefix": "s3://", "config": keys("too-general".into())},
                {"prefix": "s3://bucket/t", "config": keys(format!("key-{}", self.keys_vended))},
                {"prefix": "s3://bucket/another-table", "config": keys("elsewhere".into())},
            ]);
        }
        (200, answer)
    }
}

/// As in Iceberg's Java library, an item that the view has already is not the last one added.
fn update_view(view: &mut Value, updates: &Value) -> Option<()> {
    let (mut last_schema, mut last_version) = (None, None);
    let resolve = |id: &Value, last: Option<usize>| match *id == -1 {
        true => last.map(Value::from),
        false => Some(id.clone()),
    };
    let add = |list: &mut Value, mut item: Value, id: &str, compared: &[&str]| {
        let list = list.as_array_mut().unwrap();
        if list.iter().any(|known| compared.iter().all(|it| known[it] == item[it])) {
            return None;
        }
        item[id] = (list.len() + 1).into();
        list.push(item);
        Some(list.len())
    };
    for update in updates.as_array().unwrap() {
        match update["action"].as_str().unwrap() {
            "add-schema" => {
                let schema = update["schema"].clone();
                last_schema = add(&mut view["schemas"], schema, "schema-id", &["fields"]);
            }
            "add-view-version" => {
                let mut version = update["view-version"].clone();
                version["schema-id"] = resolve(&version["schema-id"], last_schema)?;
                let compared = ["schema-id", "representations"];
                last_version = add(&mut view["versions"], version, "version-id", &compared);
            }
            _ => view["current-version-id"] = resolve(&update["view-version-id"], last_version)?,
        }
    }
    Some(())
}

fn first_version(request: &Value) -> TableMetadata {
    let mut properties = request["properties"].clone();
    let version = properties.as_object_mut().unwrap().remove("format-version");
    let builder = TableMetadataBuilder::new(
        from_value(request["schema"].clone()).unwrap(),
        from_value::<UnboundPartitionSpec>(request["partition-spec"].clone()).unwrap(),
        from_value::<SortOrder>(request["write-order"].clone()).unwrap(),
        "s3://bucket/t".into(),
        if version == Some(json!("2")) { FormatVersion::V2 } else { FormatVersion::V1 },
        from_value(properties).unwrap(),
    );
    builder.unwrap().build().unwrap().metadata
}

fn next_version(table: TableMetadata, request: &Value) -> Result<TableMetadata, u16> {
    let requirements: Vec<TableRequirement> = from_value(request["requirements"].clone()).unwrap();
    requirements
        .iter()
        .try_for_each(|requirement| requirement.check(Some(&table)))
        .map_err(|_| 409u16)?;
    let updates: Vec<TableUpdate> = from_value(request["updates"].clone()).unwrap();
    let builder = updates
        .into_iter()
        .try_fold(table.into_builder(None), |builder, update| update.apply(builder));
    builder.and_then(TableMetadataBuilder::build).map(|built| built.metadata).map_err(|_| 400)
}

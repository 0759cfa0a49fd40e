//! Unity Catalog's tables, and their listing.

use deltasplit_common::terms::CATALOG;
use deltasplit_common::{FailureKind, Result};
use serde_json::Value as Json;
use url::Url;

use crate::lookup::{listed_location, not_delta};
use crate::unity::Unity;

pub async fn find(unity: &Unity, name: &str) -> Result<Option<Url>> {
    let Some(table) = unity.table(name).await? else { return Ok(None) };
    listed_location(name, delta_location(&table).map_err(|what| not_delta(name, what))?).map(Some)
}

pub async fn list(unity: &Unity) -> Result<Vec<(String, String)>> {
    let name_of = |item: &Json| item["name"].as_str().unwrap_or_default().to_owned();
    let mut found = Vec::new();
    for catalog in all(unity, "catalogs", &[]).await?.iter().map(name_of) {
        for schema in all(unity, "schemas", &[("catalog_name", &catalog)]).await?.iter().map(name_of) {
            for table in all(unity, "tables", &[("catalog_name", &catalog), ("schema_name", &schema)]).await? {
                let location = delta_location(&table).ok().map(String::from);
                found.extend(location.map(|location| (format!("{catalog}.{schema}.{}", name_of(&table)), location)));
            }
        }
    }
    Ok(found)
}

/// Every page of a listing. A page may be empty without being the last.
async fn all(unity: &Unity, kind: &str, query: &[(&str, &str)]) -> Result<Vec<Json>> {
    let (mut items, mut page_token) = (Vec::new(), None::<String>);
    loop {
        let paged: Vec<_> =
            query.iter().copied().chain(page_token.as_deref().map(|token| ("page_token", token))).collect();
        let mut page = match unity.get(&[kind], &paged).await {
            // A user may see a catalog or a schema without being allowed into it.
            Err(error) if error.kind == FailureKind::StorageDenied && !query.is_empty() => return Ok(items),
            Ok(None) if query.is_empty() => {
                return Err(unity.failure(FailureKind::Request, format!("has no such API; check {CATALOG}")));
            }
            page => page?.filter(Json::is_object).unwrap_or_default(),
        };
        items.extend(page[kind].as_array_mut().map(std::mem::take).unwrap_or_default());
        match page["next_page_token"].as_str().filter(|next| !next.is_empty() && Some(*next) != page_token.as_deref()) {
            Some(next) => page_token = Some(next.to_owned()),
            None => return Ok(items),
        }
    }
}

/// Returns a Delta table's location. For any other table, the error says what it is instead.
fn delta_location(table: &Json) -> Result<&str, &str> {
    let (kind, format) = (table["table_type"].as_str().unwrap_or("a table"), table["data_source_format"].as_str());
    match format {
        _ if kind.ends_with("VIEW") => Err(kind),
        Some(format) if format.eq_ignore_ascii_case("delta") => {
            table["storage_location"].as_str().ok_or("having no location")
        }
        other => Err(other.unwrap_or(kind)),
    }
}

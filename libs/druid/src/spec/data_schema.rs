//! `dataSchema`: what becomes of each row, and so which of a table's columns matter.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use deltasplit_common::schema::{Column, Schema, Type};
use deltasplit_common::{Result, names};
use serde_json::Value as Json;

use crate::TIME;
use crate::dimension::Dimension;
use crate::expr::Expression;
use crate::filter::Filter;
use crate::json::{Node, suggestion};
use crate::metric::Metric;
use crate::time::{Granularity, RANGE, parse_interval};
use crate::timestamp::TimestampSpec;

pub struct DataSchema {
    pub data_source: String,
    pub rollup: bool,
    pub(crate) timestamp: TimestampSpec,
    pub(crate) dimensions: Vec<Dimension>,
    pub(crate) discovery: Option<Discovery>,
    pub(crate) filter: Option<Filter>,
    pub(crate) metrics: Vec<Metric>,
    pub(crate) query_granularity: Granularity,
    /// The size of the time chunks. It is `None` if the intervals themselves are the chunks.
    pub(crate) segment_granularity: Option<Granularity>,
    /// The spec's intervals, widened to whole chunks, sorted, and without overlaps.
    pub(crate) intervals: Vec<Range<i64>>,
    pub(crate) granularity_json: Option<Json>,
    transforms: HashMap<String, Expression>,
    exclusions: HashSet<String>,
}

#[derive(Clone, Copy)]
pub(crate) enum Discovery {
    Strings,
    Auto,
}

impl DataSchema {
    pub(crate) fn read(node: &Node) -> Result<Self> {
        if let Some(parser) = node.get("parser") {
            return Err(parser.error(
                "the old \"parser\" is not supported; move its timestampSpec and dimensionsSpec up into dataSchema",
            ));
        }
        let known =
            ["dataSource", "timestampSpec", "dimensionsSpec", "transformSpec", "metricsSpec", "granularitySpec"];
        node.keys(&known, &["projections"])?;
        let name = node.require("dataSource")?;
        let data_source = name.text()?;
        if data_source.is_empty()
            || data_source.len() > 255
            || data_source.starts_with('.')
            || data_source.contains(|c: char| c.is_control() || "/\\".contains(c))
        {
            return Err(
                name.error("must be up to 255 bytes, without slashes or control characters, and not start with a dot")
            );
        }
        let mut schema = Self {
            data_source,
            rollup: true,
            timestamp: TimestampSpec::read(&node.require("timestampSpec")?)?,
            dimensions: Vec::new(),
            discovery: None,
            filter: None,
            metrics: node.list("metricsSpec", |metric| Metric::read(&metric))?,
            query_granularity: Granularity::NONE,
            segment_granularity: Some(Granularity::DAY),
            intervals: Vec::new(),
            granularity_json: None,
            transforms: HashMap::new(),
            exclusions: HashSet::new(),
        };
        schema.read_dimensions(&node.require("dimensionsSpec")?)?;
        node.optional("transformSpec", |transforms| schema.read_transforms(transforms))?;
        node.optional("granularitySpec", |granularity| schema.read_granularity(granularity))?;
        let mut seen = HashSet::from([TIME]);
        let mut outputs = schema
            .dimensions
            .iter()
            .map(|dimension| &dimension.name)
            .chain(schema.metrics.iter().map(|metric| metric.field.name()));
        match outputs.find(|name| name.is_empty() || !seen.insert(name)) {
            Some(name) => Err(node.error(format_args!(
                "the name \"{}\" is empty or used twice among __time, the dimensions and the metrics",
                names::excerpt(name)
            ))),
            None => Ok(schema),
        }
    }

    fn read_dimensions(&mut self, node: &Node) -> Result<()> {
        let known =
            ["dimensions", "dimensionExclusions", "includeAllDimensions", "useSchemaDiscovery", "spatialDimensions"];
        node.keys(&known, &["forceSegmentSortByTime"])?;
        node.list("spatialDimensions", |spatial| Err::<(), _>(spatial.error("spatial dimensions are not supported")))?;
        self.exclusions = node.list("dimensionExclusions", |name| name.text())?.into_iter().collect();
        self.dimensions = node.list("dimensions", |item| match Dimension::read(&item)? {
            dimension if self.exclusions.contains(&dimension.name) && dimension.name != TIME => {
                Err(item.error("is also in dimensionExclusions"))
            }
            dimension => Ok(dimension),
        })?;
        if node.flag("useSchemaDiscovery")? {
            self.discovery = Some(Discovery::Auto);
        } else if node.flag("includeAllDimensions")? || self.dimensions.is_empty() {
            self.discovery = Some(Discovery::Strings);
        }
        // Listing `__time` as a dimension only says where it sorts in a segment.
        self.dimensions.retain(|dimension| dimension.name != TIME);
        Ok(())
    }

    fn read_transforms(&mut self, node: &Node) -> Result<()> {
        node.keys(&["transforms", "filter"], &[])?;
        self.filter = node.optional("filter", Filter::read)?;
        node.list("transforms", |transform| {
            if let Some(kind) = transform.optional("type", Node::text)?.filter(|kind| kind != "expression") {
                return Err(transform.unsupported("transform", &kind, ["expression"]));
            }
            transform.keys(&["type", "name", "expression"], &[])?;
            match self
                .transforms
                .insert(transform.text_at("name")?, Expression::read(&transform.require("expression")?)?)
            {
                Some(_) => Err(transform.error("another transform has the same name")),
                None => Ok(()),
            }
        })?;
        Ok(())
    }

    fn read_granularity(&mut self, node: &Node) -> Result<()> {
        node.keys(&["type", "queryGranularity", "segmentGranularity", "rollup", "intervals"], &[])?;
        self.granularity_json = Some(node.json.clone());
        self.rollup = node.optional("rollup", Node::boolean)?.unwrap_or(true);
        self.query_granularity = node.optional("queryGranularity", Granularity::read)?.unwrap_or(Granularity::NONE);
        self.segment_granularity = match node.optional("type", Node::text)?.as_deref() {
            None | Some("uniform") => {
                Some(node.optional("segmentGranularity", Granularity::read)?.unwrap_or(Granularity::DAY))
            }
            Some("arbitrary") => None,
            Some(other) => return Err(node.unsupported("granularity spec", other, ["uniform", "arbitrary"])),
        };
        let mut intervals =
            node.list("intervals", |item| parse_interval(&item.text()?).map_err(|error| item.error(error)))?;
        intervals.sort_by_key(|interval| interval.start);
        for interval in intervals {
            let (start, end) =
                (interval.start.clamp(RANGE.start, RANGE.end - 1), interval.end.clamp(RANGE.start + 1, RANGE.end));
            let chunks = self.segment_granularity.as_ref().filter(|_| start < end);
            let wide = chunks.map_or(start..end, |chunks| chunks.bucket(start).start..chunks.bucket(end - 1).end);
            match self.intervals.last_mut().filter(|last| wide.start < last.end) {
                Some(_) if self.segment_granularity.is_none() => {
                    return Err(node.error("arbitrary intervals must not overlap"));
                }
                Some(last) => *last = last.start.min(wide.start)..last.end.max(wide.end),
                None => self.intervals.push(wide),
            }
        }
        let has_no_chunks = self
            .segment_granularity
            .as_ref()
            .map_or(self.intervals.is_empty(), |chunks| matches!(chunks, Granularity::All));
        if matches!(self.query_granularity, Granularity::All) && has_no_chunks {
            node.warn("with no time chunks, queryGranularity all has no start to give; __time is 1970-01-01");
        }
        Ok(())
    }

    pub(crate) fn transform(&self, name: &str) -> Option<&Expression> {
        self.transforms.get(name)
    }

    /// The columns that the spec names, as opposed to those that it discovers.
    fn named_columns(&self) -> HashSet<&str> {
        let listed = self.dimensions.iter().map(|dimension| dimension.name.as_str());
        let transformed =
            listed.chain(self.filter.iter().flat_map(Filter::names)).chain(self.metrics.iter().flat_map(Metric::names));
        let mut named: HashSet<_> = transformed.filter(|name| !self.transforms.contains_key(*name)).collect();
        named.extend(self.transforms.values().flat_map(Expression::names));
        named.remove(TIME);
        named.insert(&self.timestamp.column);
        named
    }

    /// The columns that become dimensions without being listed.
    pub(crate) fn discovered<'a>(&self, table: &'a Schema) -> Vec<&'a str> {
        let mut taken: HashSet<_> = self
            .metrics
            .iter()
            .flat_map(|metric| metric.names().into_iter().chain([metric.field.name().as_str()]))
            .collect();
        taken.extend(
            self.dimensions.iter().map(|dimension| &dimension.name).chain(&self.exclusions).map(String::as_str),
        );
        taken.extend([TIME, &self.timestamp.column]);
        table
            .fields
            .iter()
            .map(|field| field.name.as_str())
            .filter(|name| self.discovery.is_some() && !taken.contains(name))
            .collect()
    }

    /// The columns to read, in the table's order.
    pub fn columns(&self, table: &Schema) -> Vec<Column> {
        let mut wanted = self.named_columns();
        wanted.extend(self.discovered(table));
        (0..table.fields.len())
            .filter(|index| wanted.contains(table.fields[*index].name.as_str()))
            .map(|index| table.column_at(index))
            .collect()
    }

    /// Warnings about what the spec may legally do with this table, but is unlikely to mean.
    pub fn warnings(&self, table: &Schema) -> Vec<String> {
        let columns = || table.fields.iter().map(|field| field.name.as_str());
        let mut absent: Vec<_> =
            self.named_columns().into_iter().filter(|name| !columns().any(|column| column == *name)).collect();
        // A timestamp column that does not exist is the usual way to ask for `missingValue`.
        absent.retain(|name| *name != self.timestamp.column || self.timestamp.missing.is_none());
        absent.sort_unstable();
        let absent = absent.iter().take(20).map(|name| {
            format!(
                "the table has no column \"{}\", so it reads as null{}",
                names::excerpt(name),
                suggestion(name, columns())
            )
        });
        let column = &self.timestamp.column;
        let misread = match (
            table.fields.iter().find(|field| field.name == *column).map(|field| &field.kind),
            self.timestamp.scaling(),
        ) {
            (Some(Type::Date), Some((1, 1))) => Some(format!(
                "\"{column}\" is a date, which Druid gives as seconds, so this format lands in January 1970; use the format \"posix\""
            )),
            (Some(Type::Date), scaling) if scaling != Some((1000, 1)) => {
                Some(format!("\"{column}\" is a date, which Druid gives as seconds; use the format \"posix\""))
            }
            (Some(Type::Timestamp | Type::TimestampNtz), scaling) if scaling != Some((1, 1)) => Some(format!(
                "\"{column}\" is a timestamp, which Druid gives as milliseconds; use the format \"millis\""
            )),
            _ => None,
        };
        absent.chain(misread).collect()
    }
}

//! Chooses a file's columns, and the Arrow types that they are decoded to.

use std::collections::{HashMap, HashSet};
use std::slice;
use std::sync::Arc;

use arrow_schema::{DataType, Field, FieldRef, Fields, Schema};
use base64::prelude::{BASE64_STANDARD, Engine};
use parquet::arrow::{
    ARROW_SCHEMA_META_KEY, FieldLevels, ProjectionMask, parquet_to_arrow_field_levels,
    parquet_to_arrow_schema,
};
use parquet::basic::{LogicalType, Type as PhysicalType};
use parquet::errors::ParquetError;
use parquet::file::metadata::{FileMetaData, ParquetMetaData};
use parquet::schema::types::{ColumnDescPtr, SchemaDescriptor, Type, TypePtr};

use crate::error::{Error, Result};
use crate::formats::block::Span;
use crate::formats::columnar::contain::contain;
use crate::formats::columnar::{INT96, UUID};
use crate::indexes::index::Findings;

const EXTENSION_KEY: &str = "ARROW:extension:name";

/// The chosen columns, as if the file had no others.
pub(super) struct Columns {
    /// Holds the chosen columns' schema, and no row groups.
    pub metadata: ParquetMetaData,
    pub fields: Fields,
    pub levels: FieldLevels,
    /// Each leaf's number in the file.
    pub leaves: Vec<usize>,
    /// The memory that a row takes apart from its values.
    pub row_overhead: u64,
    /// Says which of the chosen columns the file lacks.
    pub findings: Findings,
}

impl Columns {
    /// Chooses the columns with these `names`, or all. `offset` is the footer's, for errors.
    pub fn choose(file: &FileMetaData, names: &[String], offset: u64) -> Result<Columns> {
        let all = file.schema_descr();
        if all.num_columns() == 0 {
            return Err(Error::invalid("it has no columns; leave the file out").at(offset));
        }
        let roots = all.root_schema().get_fields();
        let mut leaves_of = vec![Vec::new(); roots.len()];
        for leaf in 0..all.num_columns() {
            leaves_of[all.get_column_root_idx(leaf)].push(leaf);
        }
        let (chosen, findings) = find(roots, names);
        let leaves: Vec<_> = (chosen.iter().flat_map(|root| &leaves_of[*root]).copied()).collect();
        if leaves.is_empty() && !chosen.is_empty() {
            return Err(Error::invalid("the chosen columns hold no values").at(offset));
        }
        let (schema, plain) = contain(offset, "the schema", || {
            let chosen = chosen.iter().map(|root| with_raw_int96(&roots[*root]));
            let chosen = chosen.collect();
            let root = Type::group_type_builder("schema").with_fields(chosen);
            let schema = SchemaDescriptor::new(Arc::new(root.build()?));
            let plain = parquet_to_arrow_schema(&schema, None)?;
            Ok::<_, ParquetError>((schema, plain))
        })?;
        let written = contain(offset, "the Arrow schema", || written_schema(file))?;
        let written = written.as_ref().map(Schema::fields);
        let stored: Vec<_> = leaves.iter().map(|leaf| all.column(*leaf)).collect();
        let fields = refine_all(plain.fields(), written, &mut stored.iter())
            .map_err(|error| error.at(offset))?;
        let levels = contain(offset, "the schema", || {
            parquet_to_arrow_field_levels(&schema, ProjectionMask::all(), Some(&fields))
        })?;
        let file = FileMetaData::new(file.version(), 0, None, None, Arc::new(schema), None);
        Ok(Columns {
            metadata: ParquetMetaData::new(file, Vec::new()),
            row_overhead: (size_of::<Span>() + key_bytes(&fields)) as u64,
            fields,
            levels,
            leaves,
            findings,
        })
    }

    pub fn descriptors(&self) -> &[ColumnDescPtr] {
        self.metadata.file_metadata().schema_descr().columns()
    }
}

/// The numbers of the columns that have these names, or of all.
fn find(roots: &[TypePtr], names: &[String]) -> (Vec<usize>, Findings) {
    let mut findings = Findings::default();
    if names.is_empty() {
        return ((0..roots.len()).collect(), findings);
    }
    findings.note_columns(names, roots.iter().map(|root| root.name()));
    let named = |name| (0..roots.len()).filter(move |root| roots[*root].name() == name);
    (names.iter().flat_map(named).collect(), findings)
}

/// Retypes each INT96 as a 12-byte string, whose pages are the same. The `parquet` crate would
/// round an INT96 to microseconds, or wrap it around outside the years 1677 to 2262.
fn with_raw_int96(node: &TypePtr) -> TypePtr {
    let mut node = Type::clone(node);
    match &mut node {
        Type::GroupType { fields, .. } => *fields = fields.iter().map(with_raw_int96).collect(),
        Type::PrimitiveType {
            physical_type: physical_type @ PhysicalType::INT96,
            type_length,
            ..
        } => (*physical_type, *type_length) = (PhysicalType::FIXED_LEN_BYTE_ARRAY, 12),
        Type::PrimitiveType { .. } => {}
    }
    Arc::new(node)
}

/// The types that the table had before it was written, if Arrow wrote it.
fn written_schema(file: &FileMetaData) -> Result<Option<Schema>, Box<dyn std::error::Error>> {
    let mut pairs = file.key_value_metadata().into_iter().flatten();
    let pair = pairs.find(|pair| pair.key == ARROW_SCHEMA_META_KEY);
    let Some(text) = pair.and_then(|pair| pair.value.as_ref()) else {
        return Ok(None);
    };
    let message = BASE64_STANDARD.decode(text)?;
    Ok(Some(arrow_ipc::convert::try_schema_from_ipc_buffer(
        &message,
    )?))
}

type Leaves<'a> = slice::Iter<'a, ColumnDescPtr>;

fn refine_all(plain: &Fields, written: Option<&Fields>, leaves: &mut Leaves) -> Result<Fields> {
    let written = written.into_iter().flatten();
    let written: HashMap<_, _> = written.map(|field| (field.name(), &**field)).collect();
    let mut names = HashSet::new();
    let refined = plain.iter().map(|field| {
        let name = field.name();
        if !names.insert(name) {
            return Err(Error::invalid(format!(
                "two columns or fields are named {name:?}, and a row can hold only one; \
                 rename one, or choose other columns"
            )));
        }
        refine(field, written.get(name).copied(), leaves)
    });
    refined.collect()
}

/// The type to decode a field to. As in pyarrow, the `written` type adds what changes a value, such
/// as a time zone. Strings are always decoded as views into their pages, which copies nothing.
fn refine(plain: &Field, written: Option<&Field>, leaves: &mut Leaves) -> Result<FieldRef> {
    use DataType::*;
    let mut extension = written.and_then(Field::extension_type_name);
    let written = written.map(|field| match field.data_type() {
        Dictionary(_, values) => &**values,
        other => other,
    });
    let inner = match written {
        Some(List(item) | LargeList(item) | ListView(item) | LargeListView(item)) => Some(&**item),
        Some(FixedSizeList(item, _) | Map(item, _)) => Some(&**item),
        _ => None,
    };
    let members = |written: Option<&DataType>| match written {
        Some(Struct(fields)) => Some(fields.clone()),
        _ => None,
    };
    let refined = match plain.data_type() {
        Struct(fields) => Struct(refine_all(fields, members(written).as_ref(), leaves)?),
        List(item) => List(refine(item, inner, leaves)?),
        Map(entry, is_sorted) => {
            // Writers rename a map's key and value, so these go by their places.
            let written = members(inner.map(Field::data_type)).unwrap_or_default();
            let pair = members(Some(entry.data_type())).unwrap_or_default();
            let pair = pair.iter().enumerate();
            let pair =
                pair.map(|(at, half)| refine(half, written.get(at).map(Arc::as_ref), leaves));
            let entry = Field::new(entry.name(), Struct(pair.collect::<Result<_>>()?), false);
            Map(Arc::new(entry), *is_sorted)
        }
        flat => {
            let leaf = leaves.next();
            if leaf.is_some_and(|leaf| leaf.logical_type_ref() == Some(&LogicalType::Uuid)) {
                extension = Some(UUID);
            }
            if leaf.is_some_and(|leaf| leaf.physical_type() == PhysicalType::INT96) {
                extension = Some(INT96);
            }
            match (flat, written) {
                (Timestamp(unit, Some(_)), Some(Timestamp(_, zone @ Some(_)))) => {
                    Timestamp(*unit, zone.clone())
                }
                (Int64, Some(Duration(unit))) => Duration(*unit),
                (Utf8, _) => Utf8View,
                (Binary, _) => BinaryView,
                (Interval(_), _) => {
                    return Err(Error::invalid(format!(
                        "column {:?} is an INTERVAL, which Croupier cannot read; choose other columns",
                        plain.name()
                    )));
                }
                _ => flat.clone(),
            }
        }
    };
    let extension = extension.map(|name| (EXTENSION_KEY.to_owned(), name.to_owned()));
    let field = Field::new(plain.name(), refined, plain.is_nullable());
    Ok(Arc::new(field.with_metadata(HashMap::from_iter(extension))))
}

/// What a map of these fields takes apart from its values, if each list has one item.
fn key_bytes(fields: &Fields) -> usize {
    fn within(field: &Field) -> usize {
        match field.data_type() {
            DataType::Struct(fields) => key_bytes(fields),
            DataType::List(item) | DataType::Map(item, _) => 1 + within(item),
            _ => 0,
        }
    }
    let keys = fields
        .iter()
        .map(|field| 1 + field.name().len() + within(field));
    1 + keys.sum::<usize>()
}

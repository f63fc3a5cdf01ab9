//! The columns that make a sample: one image, or numbers and lists of numbers.

use super::file::{Batch, ParquetFile, Values};
use super::schema::{Column, Content, Leaf, Scalar};
use super::shard::Shard;
use crate::config::DataConfig;
use crate::files::Files;
use crate::limits::{MAX_VALUES, check_size};
use crate::progress::in_parallel;
use crate::samples::{ChannelsLast, Samples, Shape};
use crate::sources::images::{Canvas, shape_of};
use bytes::Bytes;
use fedclock_base::{Error, Result};
use parquet::data_type::ByteArray;
use std::path::Path;

/// How a row becomes a sample. The first training row sets this for all.
pub(super) enum Layout {
    Image(Canvas),
    /// One column of `uint8` lists with these extents, which are held as bytes and scaled to 0..1, as pixels are.
    Pixels(Extents),
    /// The extents of each column.
    Numbers(Vec<Extents>),
}

/// The length of a row's list, of each list in it, and so on. A single value has none.
#[derive(Clone)]
pub(super) struct Extents(Vec<usize>);

impl Extents {
    /// From [`Batch::nesting`] of one row.
    fn of_row(nesting: &[i16], depth: usize) -> Self {
        let items_down_to = |level: usize| nesting.iter().filter(|&&start| start as usize <= level).count();
        Self((1..=depth).map(|level| items_down_to(level) / items_down_to(level - 1)).collect())
    }

    fn len(&self) -> usize {
        self.0.iter().product()
    }

    /// [`Batch::nesting`] of a row with these extents.
    fn nesting(&self) -> Vec<i16> {
        let mut nesting = vec![0];
        for (level, &extent) in self.0.iter().enumerate().rev() {
            nesting[0] = level as i16 + 1;
            nesting = nesting.repeat(extent);
        }
        nesting[0] = 0;
        nesting
    }

    /// The shape of a sample that is this column alone. Lists that are nested too deeply for an image are flattened.
    fn shape(&self) -> Shape {
        match ChannelsLast::detect(&self.0) {
            Some(images) => images.shape,
            None => Shape::of_extents(&self.0).unwrap_or(Shape::flat(self.len())),
        }
    }
}

/// What a file's features are, in words. All the files of a data set must agree.
pub(super) fn kind(shard: &Shard) -> &'static str {
    match shard.features[..] {
        [Column { content: Content::Images(_), .. }] => "images",
        _ if holds_pixels(shard) => "lists of uint8, which are scaled to 0..1",
        _ => "numbers that are used as they are",
    }
}

fn holds_pixels(shard: &Shard) -> bool {
    let is_pixels = |leaf: Leaf| leaf.depth > 0 && leaf.scalar == Scalar::Unsigned { bits: 8 };
    matches!(shard.features[..], [Column { content: Content::Values(leaf), .. }] if is_pixels(leaf))
}

impl Layout {
    /// `first` has at least one row.
    pub(super) fn new(config: &DataConfig, first: &Shard) -> Result<Self> {
        if let [column @ Column { content: Content::Images(leaf), .. }] = &first.features[..] {
            return Ok(Self::Image(match config.shape() {
                Some(shape) => Canvas::resizing(shape)?,
                None => {
                    let shape = first.read(column, |file| {
                        shape_of(read_images(file, *leaf, 1)?[0].data()).map_err(|cause| format!("row 0: {cause}"))
                    })?;
                    Canvas::like(format_args!("row 0 of {}", first.path.display()), shape)
                }
            }));
        }
        let file = ParquetFile::open(&first.path)?;
        let extents = first.features.iter().map(|column| {
            first_extents(&file, column).map_err(|cause| Error::in_file(&first.path, column.blame(cause)))
        });
        let mut extents: Vec<Extents> = extents.collect::<Result<_>>()?;
        Ok(if holds_pixels(first) { Self::Pixels(extents.remove(0)) } else { Self::Numbers(extents) })
    }

    pub(super) fn shape(&self) -> Shape {
        match self {
            Self::Image(canvas) => canvas.shape,
            Self::Pixels(extents) => extents.shape(),
            Self::Numbers(columns) if columns.len() == 1 => columns[0].shape(),
            Self::Numbers(columns) => Shape::flat(columns.iter().map(Extents::len).sum()),
        }
    }

    pub(super) fn check_room(&self, root: &Path, rows: usize) -> Result<()> {
        let values = self.shape().len();
        let room = match self {
            Self::Image(canvas) => return canvas.check_room(root, rows),
            _ if values > MAX_VALUES => Err(format!("a row has {values} values, and the limit is {MAX_VALUES}")),
            Self::Pixels(_) => check_size(rows, values),
            Self::Numbers(_) => check_size(rows, values * size_of::<f32>()),
        };
        room.map_err(|cause| Error::in_file(root, cause))
    }

    /// The samples of one split. `files` has the content of each of the `shards`.
    pub(super) fn decode(&self, shards: &[Shard], files: &Files, labels: Vec<u32>) -> Result<Samples> {
        let width = self.shape().len();
        Ok(match self {
            Self::Image(canvas) => {
                let draw =
                    |shard: &Shard, file: &ParquetFile, table: &mut [u8]| draw_images(canvas, shard, file, table);
                Samples::bytes(each_shard(shards, files, width, draw)?, width, labels)
            }
            Self::Pixels(extents) => {
                let fill = |shard: &Shard, file: &ParquetFile, table: &mut [u8]| {
                    fill_numbers(std::slice::from_ref(extents), shard, file, table, |value| value as u8)
                };
                Samples::bytes(each_shard(shards, files, width, fill)?, width, labels)
            }
            Self::Numbers(columns) => {
                let fill = |shard: &Shard, file: &ParquetFile, table: &mut [f32]| {
                    fill_numbers(columns, shard, file, table, |value| value)
                };
                Samples::floats(each_shard(shards, files, width, fill)?, width, labels)
            }
        })
    }
}

/// A table of `width` values a row, in which `fill` sets the rows of one file at a time.
fn each_shard<T: Clone + Default>(
    shards: &[Shard],
    files: &Files,
    width: usize,
    fill: impl Fn(&Shard, &ParquetFile, &mut [T]) -> Result<()>,
) -> Result<Vec<T>> {
    let mut table = vec![T::default(); shards.iter().map(|shard| shard.rows * width).sum()];
    let mut rest = &mut table[..];
    for (index, shard) in shards.iter().enumerate() {
        let file = ParquetFile::new(Bytes::from(files.read(index)?));
        let file = file.map_err(|cause| Error::in_file(&shard.path, cause))?;
        fill(shard, &file, rest.split_off_mut(..shard.rows * width).expect("the table has every file's rows"))?;
    }
    Ok(table)
}

fn read_images(file: &ParquetFile, leaf: Leaf, rows: usize) -> Result<Vec<ByteArray>, String> {
    let mut images = Vec::new();
    file.scan(leaf, rows, |batch| match (batch.first_gap, batch.values) {
        (None, Values::Bytes(bytes)) => {
            images.extend(bytes);
            Ok(())
        }
        (gap, _) => Err(format!(
            "row {} has no image, or only the path of one; to put the images in the file, save \
             dataset.with_format(\"arrow\").map(datasets.table.embed_table_storage, batched=True)",
            gap.unwrap_or(batch.first_row)
        )),
    })?;
    Ok(images)
}

fn draw_images(canvas: &Canvas, shard: &Shard, file: &ParquetFile, table: &mut [u8]) -> Result<()> {
    let column = &shard.features[0];
    let Content::Images(leaf) = column.content else { unreachable!("all files have features of one kind") };
    let failed = |cause: String| Error::in_file(&shard.path, column.blame(cause));
    let images = read_images(file, leaf, shard.rows).map_err(failed)?;
    let rows = images.iter().zip(table.chunks_exact_mut(canvas.shape.len())).enumerate();
    in_parallel("decoding images", rows, |(row, (image, pixels))| {
        canvas.draw(image.data(), pixels).map_err(|cause| failed(format!("row {row}: {cause}")))
    })?;
    Ok(())
}

fn numeric_leaf(column: &Column) -> Result<Leaf, String> {
    let kind = match column.content {
        Content::Values(Leaf { scalar: Scalar::Text, .. }) => "text",
        Content::Values(Leaf { scalar: Scalar::Binary, .. }) | Content::Images(_) => "lists of files",
        Content::Values(leaf) => return Ok(leaf),
        Content::Constant(_) => "the names of folders",
        Content::Unreadable(kind) => kind,
    };
    Err(format!(
        "it holds {kind}, which only a loader of your own in data.python can make features of; if the column is no \
         feature, list it in data.ignore_columns"
    ))
}

fn first_extents(file: &ParquetFile, column: &Column) -> Result<Extents, String> {
    let leaf = numeric_leaf(column)?;
    let mut extents = Extents(Vec::new());
    if leaf.depth > 0 {
        file.scan(leaf, 1, |batch| {
            extents = Extents::of_row(&batch.nesting, leaf.depth);
            Ok(())
        })?;
    }
    Ok(extents)
}

/// Sets the rows of one file, column by column.
fn fill_numbers<T>(
    columns: &[Extents],
    shard: &Shard,
    file: &ParquetFile,
    table: &mut [T],
    convert: impl Fn(f32) -> T,
) -> Result<()> {
    let width: usize = columns.iter().map(Extents::len).sum();
    let mut offset = 0;
    for (column, extents) in shard.features.iter().zip(columns) {
        // Where in a sample each of a row's values goes.
        let places: Vec<usize> = match ChannelsLast::detect(&extents.0) {
            Some(images) if columns.len() == 1 => images.places(),
            _ => (offset..offset + extents.len()).collect(),
        };
        let nesting = extents.nesting();
        let fill_batch = |batch: Batch| {
            let samples = table.chunks_exact_mut(width).skip(batch.first_row);
            let numbers = checked_numbers(batch, extents, &nesting)?;
            for (sample, row) in samples.zip(numbers.chunks_exact(places.len())) {
                places.iter().zip(row).for_each(|(&place, &number)| sample[place] = convert(number));
            }
            Ok(())
        };
        let filled = numeric_leaf(column).and_then(|leaf| file.scan(leaf, shard.rows, fill_batch));
        filled.map_err(|cause| Error::in_file(&shard.path, column.blame(cause)))?;
        offset += extents.len();
    }
    Ok(())
}

/// The numbers of a batch, if all are there and finite, and each row has these `extents`, whose nesting is `nesting`.
fn checked_numbers(batch: Batch, extents: &Extents, nesting: &[i16]) -> Result<Vec<f32>, String> {
    const REMEDY: &str = "fill it in, drop the row, or list the column in data.ignore_columns";
    if let Some(row) = batch.first_gap {
        return Err(format!("row {row} has a null or an empty list; {REMEDY}"));
    } else if let Some(row) = batch.row_nestings().position(|own| own != nesting) {
        return Err(format!(
            "row {} does not have the shape {:?} of the first row; samples of several sizes need data.python",
            batch.first_row + row,
            extents.0
        ));
    }
    let numbers = batch.values.into_numbers().ok_or("its values are not numbers")?;
    match numbers.iter().position(|&number| !(number as f32).is_finite()) {
        Some(at) => {
            let (row, number) = (batch.first_row + at / nesting.len(), numbers[at]);
            Err(format!("row {row} has {number:e}, which is no finite 32-bit float; {REMEDY}"))
        }
        None => Ok(numbers.into_iter().map(|number| number as f32).collect()),
    }
}

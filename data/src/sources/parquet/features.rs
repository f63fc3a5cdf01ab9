//! The columns that make a sample: one image, or numbers and lists of numbers.

use super::file::{Batch, ParquetFile, Values, damaged};
use super::schema::{Column, Content, Leaf, Scalar};
use super::shard::Shard;
use crate::config::DataConfig;
use crate::files::Files;
use crate::limits::{MAX_VALUES, SizeLimit};
use crate::matrix::Matrix;
use crate::progress::Progress;
use crate::samples::{ChannelsLast, Samples, Shape};
use crate::sources::images::{Canvas, shape_of};
use crate::spool::Spool;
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
                        let mut images = Vec::new();
                        file.scan(*leaf, 1, |batch| {
                            images = images_of(batch)?;
                            Ok(())
                        })?;
                        shape_of(images[0].data()).map_err(|cause| format!("row 0: {cause}"))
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
            Self::Pixels(_) => SizeLimit::on_disk()?.check(rows, values),
            Self::Numbers(_) => SizeLimit::on_disk()?.check(rows, values * size_of::<f32>()),
        };
        room.map_err(|cause| Error::in_file(root, cause))
    }

    /// The samples of one split. `files` has the content of each of the `shards`.
    pub(super) fn decode(&self, root: &Path, shards: &[Shard], files: &Files, labels: Vec<u32>) -> Result<Samples> {
        let mut values = Spool::default();
        for (index, shard) in shards.iter().enumerate() {
            let decoded = ParquetFile::new(files.read(index)?).and_then(|file| self.append(shard, &file, &mut values));
            decoded.map_err(|cause| Error::in_file(&shard.path, cause))?;
        }
        let values = values.finish().map_err(|cause| Error::in_file(root, cause))?;
        let width = self.shape().len();
        Ok(match self {
            Self::Image(_) | Self::Pixels(_) => Samples::stored_bytes(values, width, labels),
            Self::Numbers(_) => Samples::stored_floats(values, width, labels),
        })
    }

    /// Appends the samples of one file to `values`.
    fn append(&self, shard: &Shard, file: &ParquetFile, values: &mut Spool) -> Result<(), String> {
        let first = &shard.features[0];
        let rearrange = |extents: &Extents, numbers: &mut [f32]| {
            if let Some(images) = ChannelsLast::detect(&extents.0) {
                images.rearrange(numbers);
            }
        };
        match self {
            Self::Image(canvas) => append_images(canvas, shard, file, values).map_err(|cause| first.blame(cause)),
            Self::Pixels(extents) => scan_numbers(file, first, extents, shard.rows, |mut numbers| {
                rearrange(extents, &mut numbers);
                let pixels: Vec<u8> = numbers.into_iter().map(|number| number as u8).collect();
                values.push(&pixels)
            }),
            Self::Numbers(columns) => match &columns[..] {
                [extents] => scan_numbers(file, first, extents, shard.rows, |mut numbers| {
                    rearrange(extents, &mut numbers);
                    values.push(&numbers)
                }),
                _ => append_columns(columns, shard, file, values),
            },
        }
    }
}

fn images_of(batch: Batch) -> Result<Vec<ByteArray>, String> {
    match (batch.first_gap, batch.values) {
        (None, Values::Bytes(images)) if images.len() == batch.rows => Ok(images),
        (gap, _) => Err(format!(
            "row {} has no image, or only the path of one; to put the images in the file, save \
             dataset.with_format(\"arrow\").map(datasets.table.embed_table_storage, batched=True)",
            gap.unwrap_or(batch.first_row)
        )),
    }
}

fn append_images(canvas: &Canvas, shard: &Shard, file: &ParquetFile, values: &mut Spool) -> Result<(), String> {
    let Content::Images(leaf) = shard.features[0].content else { unreachable!("all files have features of one kind") };
    let width = canvas.shape.len();
    let progress = Progress::new("decoding images", shard.rows);
    file.scan(leaf, shard.rows, |batch| {
        let mut first_row = batch.first_row;
        for images in images_of(batch)?.chunks(canvas.images_in_block()) {
            let mut block = vec![0; images.len() * width];
            let each = images.iter().zip(block.chunks_exact_mut(width)).enumerate();
            progress.in_parallel(each, |(place, (image, pixels))| {
                canvas.draw(image.data(), pixels).map_err(|cause| format!("row {}: {cause}", first_row + place))
            })?;
            values.push(&block)?;
            first_row += images.len();
        }
        Ok(())
    })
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

/// Appends the rows of a file with several columns. The file is read column by column, and the columns wait in a spool
/// of their own until the last is there.
fn append_columns(columns: &[Extents], shard: &Shard, file: &ParquetFile, values: &mut Spool) -> Result<(), String> {
    let mut by_column = Spool::default();
    for (column, extents) in shard.features.iter().zip(columns) {
        scan_numbers(file, column, extents, shard.rows, |numbers| by_column.push(&numbers))?;
    }
    let mut by_column = by_column.finish()?;
    let next_column = |extents: &Extents| {
        let bytes = by_column.split_to(shard.rows * extents.len() * size_of::<f32>());
        Matrix::<f32>::of_bytes(bytes, shard.rows, extents.len())
    };
    let columns: Vec<Matrix<f32>> = columns.iter().map(next_column).collect();
    let mut sample = Vec::new();
    for row in 0..shard.rows {
        sample.clear();
        for column in &columns {
            sample.extend_from_slice(column.row(row));
        }
        values.push(&sample)?;
    }
    Ok(())
}

/// Hands the numbers of a column to `visit`, some whole rows at a time.
fn scan_numbers(
    file: &ParquetFile,
    column: &Column,
    extents: &Extents,
    rows: usize,
    mut visit: impl FnMut(Vec<f32>) -> Result<(), String>,
) -> Result<(), String> {
    let nesting = extents.nesting();
    let visit_batch = |batch| visit(checked_numbers(batch, extents, &nesting)?);
    numeric_leaf(column).and_then(|leaf| file.scan(leaf, rows, visit_batch)).map_err(|cause| column.blame(cause))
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
    if numbers.len() != batch.rows * extents.len() {
        return Err(damaged("values are missing"));
    }
    match numbers.iter().position(|&number| !(number as f32).is_finite()) {
        Some(at) => {
            let (row, number) = (batch.first_row + at / nesting.len(), numbers[at]);
            Err(format!("row {row} has {number:e}, which is no finite 32-bit float; {REMEDY}"))
        }
        None => Ok(numbers.into_iter().map(|number| number as f32).collect()),
    }
}

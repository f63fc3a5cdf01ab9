//! The reader on files from real writers. `tests/fixtures/parquet/make.py` shows what each one holds.

use super::*;
use crate::loaded::{Classes, Owners};
use crate::samples::{Samples, Shape};
use std::path::PathBuf;

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/fixtures/parquet").join(name)
}

/// `name` and a `test_path` in `settings` are fixtures, unless they are absolute.
fn load(name: impl AsRef<Path>, settings: &str) -> Result<Loaded> {
    let mut config: DataConfig = toml::from_str(settings).unwrap();
    config.test_path = config.test_path.map(|path| fixture("").join(path));
    read(&config, &fixture("").join(name), &mut Vec::new())
}

fn assert_fails(name: impl AsRef<Path>, settings: &str, message: &str) {
    let Err(Error::Input(error)) = load(name, settings) else { panic!("wanted {message}") };
    assert!(error.contains(message), "{error}");
}

fn named(names: &[&str]) -> Classes {
    Classes::Named(names.iter().map(|&name| name.into()).collect())
}

fn owners(ids: &[&str], train: &[u32], test: &[u32]) -> Option<Owners> {
    Some(Owners { ids: ids.iter().map(|&id| id.into()).collect(), train: train.into(), test: test.into() })
}

#[test]
fn shards_of_images_keep_their_writers_and_the_names_of_their_classes() {
    let loaded = load("femnist", "client_column = 'writer_id'").unwrap();
    let pixels = [0, 10, 20, 30].into_iter().flat_map(|start| start..start + 6).collect();
    assert_eq!((loaded.shape, loaded.train), (Shape::image(1, 2, 3), Samples::bytes(pixels, 6, vec![2, 1, 0, 2])));
    assert_eq!((loaded.classes, loaded.test.len()), (named(&["0", "A", "a", "b"]), 0));
    assert_eq!(loaded.owners, owners(&["f0", "f1"], &[1, 0, 1, 1], &[]));
    assert_eq!(load("femnist", "classes = ['a', 'A', '0']").unwrap().train.labels, [0, 1, 2, 0]);
}

#[test]
fn one_of_two_labels_must_be_chosen_and_colours_come_channel_by_channel() {
    assert_fails("cifar100", "", r#"name the labels among "img", "fine_label", "coarse_label""#);
    let loaded = load("cifar100", "label_column = 'coarse_label'").unwrap();
    assert_eq!((loaded.shape, loaded.classes), (Shape::image(3, 1, 2), named(&["fruit", "outdoors"])));
    assert_eq!(loaded.train, Samples::bytes(vec![0, 3, 1, 4, 2, 5], 6, vec![1]));
    assert_eq!(loaded.test, Samples::bytes(vec![100, 103, 101, 104, 102, 105], 6, vec![1]));
}

#[test]
fn images_of_several_sizes_need_a_shape() {
    let settings = "feature_columns = ['bare_image']";
    assert_fails("kinds.parquet", settings, r#"column "bare_image": row 2: its shape is [1, 2, 2], but that of row 0"#);
    let loaded = load("kinds.parquet", &format!("{settings}\nshape = [1, 1, 2]")).unwrap();
    assert_eq!(loaded.train, Samples::bytes(vec![0, 0, 7, 7, 9, 9], 2, vec![1, 0, 1]));
    assert_fails("kinds.parquet", &format!("{settings}\nshape = [2]"), "data.shape: must be [channels, height, width]");
}

#[test]
fn a_test_split_without_labels_gives_way_to_the_validation_split() {
    let validation = Samples::floats(vec![5.0, 6.0, 7.0, 8.0], 2, vec![0, 0]);
    let loaded = load("secret-test", "").unwrap();
    assert_eq!(loaded.train, Samples::floats(vec![1.0, 2.0, 3.0, 4.0], 2, vec![1, 0]));
    assert_eq!((&loaded.test, loaded.classes), (&validation, named(&["yes", "no"])));

    let file = |split: &str| format!("secret-test/data/{split}-00000-of-00001.parquet");
    let test_path = |split: &str| format!("test_path = '{}'", file(split));
    assert_eq!(load(file("train"), &test_path("validation")).unwrap().test, validation);
    assert_fails(file("train"), &test_path("test"), "no row has a label other than -1 or null");
    assert_fails(file("test"), "", r#"column "label": row 0 has -1, which means no label"#);
    assert_fails(file("train"), "test_path = 'tables/polars.parquet'", r#"there is no column "embedding""#);
}

#[test]
fn a_table_reads_alike_from_every_writer_and_its_index_is_no_feature() {
    let folder = tempfile::tempdir().unwrap();
    let test_path = folder.path().join("copy.parquet");
    std::fs::copy(fixture("tables/pandas.parquet"), &test_path).unwrap();
    for writer in ["pandas", "named-index", "reset-index", "fastparquet", "lz4-v2", "polars"] {
        let loaded = load(format!("tables/{writer}.parquet"), &format!("test_path = {test_path:?}")).unwrap();
        let expected = Samples::floats(vec![1.5, 2.0, -3.0, 4.0, 0.0, 6.0], 2, vec![1, 0, 1]);
        assert_eq!((&loaded.train, &loaded.test), (&expected, &expected), "{writer}");
        assert_eq!(loaded.classes, named(&["cat", "dog"]));
        assert_eq!(loaded.owners, owners(&["7", "b"], &[1, 0, 1], &[1, 0, 1]));
    }
}

#[test]
fn folders_and_files_can_be_the_clients() {
    let loaded = load("by-client", "").unwrap();
    assert_eq!(loaded.train, Samples::floats(vec![-3.0, 4.0, 1.5, 2.0, 0.0, 6.0], 2, vec![0, 1, 1]));
    assert_eq!(loaded.owners, owners(&["7", "b"], &[0, 1, 1], &[]));

    let folder = folder_of(&["north_train", "south_train", "south_test"]);
    assert_fails(folder.path(), "", r#"set data.client_column = "__file__" if each file is a client"#);
    let loaded = load(folder.path(), "client_column = '__file__'").unwrap();
    assert_eq!(loaded.owners, owners(&["north", "south"], &[0, 0, 1, 1], &[1, 1]));
}

/// A folder with a table of two rows under each of these names.
fn folder_of(names: &[&str]) -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    for name in names {
        let path = folder.path().join(name).with_extension("parquet");
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::copy(fixture("secret-test/data/train-00000-of-00001.parquet"), path).unwrap();
    }
    folder
}

#[test]
fn clients_have_the_names_that_they_were_saved_under() {
    let loaded = load(folder_of(&["dev_0", "server"]).path(), "client_column = '__file__'").unwrap();
    assert_eq!(loaded.owners, owners(&["dev_0", "server"], &[0, 0, 1, 1], &[]));
    let loaded = load(folder_of(&["site=%C3%A9/0", "site=a%20b%2Fc/0"]).path(), "client_column = 'site'").unwrap();
    assert_eq!(loaded.owners, owners(&["a b/c", "é"], &[1, 1, 0, 0], &[]));
}

#[test]
fn a_training_file_is_no_test_file() {
    for test_path in ["by-client", "tables/../by-client/client=b/part-0.parquet"] {
        assert_fails("by-client", &format!("test_path = '{test_path}'"), "this test file is also a training file");
    }
}

#[test]
fn nested_lists_are_images_with_their_channels_first() {
    let sample = |column: &str| {
        let loaded = load("arrays.parquet", &format!("feature_columns = ['{column}']")).unwrap();
        (loaded.shape, loaded.train.features)
    };
    assert_eq!(sample("grey"), (Shape::image(1, 2, 3), Samples::bytes((0..6).collect(), 6, vec![0]).features));
    let floats = Samples::floats(vec![0.0, 1.0, 2.0, 3.0, 4.0, 5.0], 6, vec![0]);
    assert_eq!(sample("channels_first"), (Shape::image(3, 1, 2), floats.features));
    let planes = (0..3).flat_map(|channel| (channel..90).step_by(3)).collect();
    assert_eq!(sample("channels_last"), (Shape::image(3, 5, 6), Samples::bytes(planes, 90, vec![0]).features));
}

#[test]
fn numbers_of_every_type_keep_their_values() {
    let features = "feature_columns = ['half', 'pair', 'byte', 'unsigned', 'decimal', 'label_truth']";
    let loaded = load("kinds.parquet", &format!("{features}\nclient_column = 'hashed'")).unwrap();
    let rows = [
        [0.5, 1.0, 2.0, 0.0, 0.0, 1.25, 1.0],
        [-2.0, 3.0, 4.0, 1.0, 1.0, -300.5, 0.0],
        [1024.0, 5.0, 6.0, 255.0, 4_294_967_040.0, 0.0, 1.0],
    ];
    assert_eq!(loaded.train, Samples::floats(rows.concat(), 7, vec![1, 0, 1]));
    assert_eq!(loaded.owners, owners(&["18446744073709551614", "18446744073709551615"], &[1, 0, 1], &[]));
}

#[test]
fn labels_may_have_any_usual_shape_or_type() {
    for kind in ["float'", "truth'", "text'", "in_list'", "one_hot'", "signs'\nclasses = ['-1', '1']"] {
        let settings = format!("feature_columns = ['x']\nlabel_column = 'label_{kind}");
        assert_eq!(load("kinds.parquet", &settings).unwrap().train.labels, [1, 0, 1], "{kind}");
    }
}

#[test]
fn a_column_that_cannot_be_used_is_named_with_its_row_and_the_way_round() {
    for (feature, message) in [
        ("null", r#"kinds.parquet: column "null": row 2 has a null or an empty list; fill it in"#),
        ("null_in_list", "row 1 has a null"),
        ("nan", "row 2 has NaN"),
        ("ragged", "row 2 does not have the shape [2] of the first row; samples of several sizes need data.python"),
        ("ragged_inside", "row 1 does not have the shape [2, 2]"),
        ("text", r#"column "text": it holds text, which only a loader of your own in data.python"#),
        ("day", "it holds dates or times"),
        ("record", "it holds records of several fields"),
        ("x', 'bare_image", "an image is a whole sample"),
        ("absent", r#"there is no column "absent", which data.feature_columns names; the columns are "x", "label""#),
    ] {
        assert_fails("kinds.parquet", &format!("feature_columns = ['{feature}']"), message);
    }
    for (label, message) in [
        ("null", "row 2 has no value"),
        ("nan", "row 2 is NaN"),
        ("label_signs", r#"kinds.parquet: row 1: the label "-1" is not a whole number from 0"#),
        ("label_sets", "all one-hot lists, but row 2 is not"),
        ("label_soft", "all one-hot lists, but row 2 is not"),
        ("label_slip", r#"row 2: the label "tea." differs from "tea" only in punctuation"#),
    ] {
        assert_fails("kinds.parquet", &format!("feature_columns = ['x']\nlabel_column = '{label}'"), message);
    }
    assert_fails("arrays.parquet", "", r#"column "only_path": row 0 has no image, or only the path of one"#);
    assert_fails("brotli.parquet", "", "compressed with BROTLI; save it with snappy");
}

#[test]
fn limits_are_checked_before_the_rows_are_read() {
    assert_fails("too-many-rows.parquet", "", "there are 100000001 rows, and the limit is 100000000");
    assert_fails("too-large.parquet", "", "5000 samples take 19074 MiB once decoded, and the limit is 16384 MiB");
}

#[test]
fn files_that_are_not_the_data_say_what_they_are() {
    let mut flipped = std::fs::read(fixture("checksums.parquet")).unwrap();
    let value = flipped.windows(8).position(|bytes| bytes == 1.5f64.to_le_bytes()).unwrap();
    flipped[value + 6] ^= 1;
    let pointer = b"version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n";
    for (name, content, message) in [
        ("train.parquet", &pointer[..], "train.parquet: this is a Git LFS pointer, not the data"),
        ("train.parquet", b"x,label\n1,0\n", "this is not a Parquet file"),
        ("train.parquet", &flipped[..flipped.len() - 1], "the Parquet file is truncated or damaged"),
        ("train.parquet", &flipped, "checksum mismatch"),
        ("data-00000-of-00001.arrow", b"", "as save_to_disk writes them; save each split with to_parquet"),
        ("README.md", b"", "found no .parquet files"),
    ] {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join(name), content).unwrap();
        assert_fails(folder.path(), "", message);
    }
}

/// Parquet has no checksums as a rule, so some damage gives other values. None may give a panic.
#[test]
fn a_damaged_file_is_read_or_refused_by_name() {
    use rand::RngExt;
    let mut rng = fedclock_base::stream(1, fedclock_base::Purpose::Partition, [0, 0]);
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("damaged.parquet");
    let mut refusals = 0;
    for (name, settings) in [
        ("checksums.parquet", ""),
        ("tables/fastparquet.parquet", ""),
        ("tables/lz4-v2.parquet", ""),
        ("femnist/data/train-00000-of-00002.parquet", "label_column = 'character'\nfeature_columns = ['image']"),
        ("arrays.parquet", "feature_columns = ['channels_last']"),
        ("kinds.parquet", "feature_columns = ['half', 'pair', 'decimal']\nlabel_column = 'label_one_hot'"),
    ] {
        let whole = std::fs::read(fixture(name)).unwrap();
        for _ in 0..300 {
            let mut damaged = whole.clone();
            damaged[rng.random_range(0..whole.len())] = rng.random();
            std::fs::write(&path, damaged).unwrap();
            if let Err(error) = load(&path, settings) {
                assert!(error.to_string().contains("damaged.parquet"), "{error}");
                refusals += 1;
            }
        }
    }
    assert!(refusals > 100, "{refusals}");
}

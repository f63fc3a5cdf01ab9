//! Headers whose sizes are huge, zero or at odds with the content. These tests run with overflow checks, so a reader
//! that computes with such a size before checking it panics here.

use super::{Tree, assert_fails, file, idx, load, npy, zip};
use fedclock_base::Error;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;
use std::path::Path;

const NPZ: &str = "source = 'npz'\npath = 'data.npz'\nholdout = 0.5";
const MNIST: &str = "source = 'mnist'\npath = ''";
const LEAF_IN_ZIP: &str = "source = 'leaf'\npath = 'data.zip'\ntest_path = 'data.zip'";
const LEAF_IN_TAR: &str = "source = 'leaf'\npath = 'data.tar'\ntest_path = 'data.tar'";
const SHARD: &str = r#"{"user_data": {"a": {"x": [[1], [2]], "y": [0, 1]}}}"#;

/// Small extents, and those near the limits of 16, 32 and 64 bits.
const EXTENTS: [u64; 12] = [0, 1, 2, 2, 3, 5, 1 << 16, 1 << 31, (1 << 32) - 1, 1 << 32, 1 << 63, u64::MAX];
const DTYPES: [&str; 10] =
    ["|u1", "|u1", "<f4", ">i8", "|b1", "<c16", "|S0", "<U0", "<U4611686018427387904", "|S18446744073709551615"];

/// The data either loads, or gets an error that blames the input and starts with the path of a file or its folder.
fn assert_loads_or_is_refused(settings: &str, files: &Tree) {
    match load(settings, files) {
        Ok((data, _)) => assert!(!data.test.is_empty() && data.shape.len() > 0),
        Err(Error::Input(message)) => assert!(Path::new(&message).starts_with(std::env::temp_dir()), "{message}"),
        Err(other) => panic!("{other}"),
    }
}

fn python_tuple(extents: &[u64]) -> String {
    let members: String = extents.iter().map(|extent| format!("{extent},")).collect();
    format!("({members})")
}

/// An archive with two samples in each split, in which `array` takes the place of the one called `name`.
fn npz_with(name: &str, array: Vec<u8>) -> Tree {
    let features = npy("|u1", "(2, 2)", &[1, 2, 3, 4]);
    let pair = npy("|u1", "(2,)", &[0, 1]);
    let mut arrays = Tree::new();
    for (own_name, usual) in
        [("x", &features), ("y", &pair), ("client", &pair), ("x_test", &features), ("y_test", &pair)]
    {
        arrays.push(file(&format!("{own_name}.npy"), if own_name == name { &array } else { usual }));
    }
    vec![file("data.npz", zip(&arrays))]
}

/// The four files of a set like MNIST, whose training images are `images` under a name with this ending.
fn mnist_with(ending: &str, images: Vec<u8>) -> Tree {
    let labels = idx(8, &[2], &[0, 1]);
    vec![
        file(&format!("emnist-digits-train-images{ending}"), images),
        file("emnist-digits-train-labels-idx1-ubyte", &labels),
        file("emnist-digits-test-images-idx3-ubyte", idx(8, &[2, 2, 2], &[0; 8])),
        file("emnist-digits-test-labels-idx1-ubyte", &labels),
    ]
}

/// A tar archive of [`SHARD`], whose header says that it has `size` bytes.
fn tar_that_claims(size: u64) -> Tree {
    let mut header = tar::Header::new_gnu();
    header.set_size(size);
    let mut tar = tar::Builder::new(Vec::new());
    tar.append_data(&mut header, "a.json", SHARD.as_bytes()).unwrap();
    vec![file("data.tar", tar.into_inner().unwrap())]
}

#[test]
fn impossible_sizes_are_refused_with_their_cause() {
    let impossible = "`x` is damaged: its header gives a size that no array can have";
    for (shape, message) in [
        ("(4294967296, 4294967296)", impossible),
        ("(0, 4294967296, 4294967296)", impossible),
        ("(2, 99999999999999999999999)", impossible),
        ("(2, 4294967296, 5, 3)", "`x` is over the limit of 16384 MiB"),
        ("(2, 65536, 65536)", "`x` is truncated"),
        ("(2, 0, 4294967296)", "`x` is empty"),
        ("(2, -2)", "`x` is damaged"),
        ("()", "`x` has the shape []"),
    ] {
        assert_fails(NPZ, &npz_with("x", npy("|u1", shape, &[0; 4])), message);
    }
    let kuzushiji = zip(&vec![file("arr_0.npy", npy("|u1", "(4294967296, 4294967296, 2)", &[]))]);
    assert_fails(MNIST, &mnist_with(".npz", kuzushiji), "its header gives a size that no array can have");
    assert_fails(LEAF_IN_TAR, &tar_that_claims(1 << 40), "a.json: the file is larger than the limit");
    assert_fails(LEAF_IN_TAR, &tar_that_claims(u64::MAX), "data.tar: this is not a whole tar");
    let huge_shape = "source = 'csv'\npath = 'a.csv'\nshape = [4294967296, 4294967296, 4294967296]";
    assert_fails(huge_shape, &Tree::new(), "data.shape: must make 1 to 33554432 values");
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn an_array_of_any_shape_and_type_loads_or_is_refused(
        name in select(&["x", "y", "client", "x_test"][..]),
        dtype in select(&DTYPES[..]),
        extents in prop::collection::vec(select(&EXTENTS[..]), 0..5),
        bytes in 0..64usize,
    ) {
        let array = npy(dtype, &python_tuple(&extents), &vec![0; bytes]);
        assert_loads_or_is_refused(NPZ, &npz_with(name, array.clone()));
        assert_loads_or_is_refused(MNIST, &mnist_with(".npz", zip(&vec![file("arr_0.npy", array)])));
    }

    #[test]
    fn an_idx_file_of_any_shape_loads_or_is_refused(
        code in select(&[0x08, 0x0c][..]),
        extents in prop::collection::vec(select(&EXTENTS[..]), 0..5),
        bytes in 0..12usize,
    ) {
        let extents: Vec<u32> = extents.into_iter().map(|extent| extent as u32).collect();
        let images = idx(code, &extents, &vec![0; bytes]);
        assert_loads_or_is_refused(MNIST, &mnist_with("-idx3-ubyte", images));
    }

    /// Most of a small zip archive is headers, so a run of extreme bytes often lands on a size or an offset.
    #[test]
    fn a_zip_archive_with_extreme_bytes_loads_or_is_refused(
        place in any::<Index>(),
        length in 1..9usize,
        byte in select(&[0x00, 0x7f, 0x80, 0xff][..]),
    ) {
        let shard = file("data.zip", zip(&vec![file("a.json", SHARD)]));
        let arrays = npz_with("", Vec::new()).remove(0);
        for (settings, (name, mut archive)) in [(LEAF_IN_ZIP, shard), (NPZ, arrays)] {
            let start = place.index(archive.len() - length);
            archive[start..start + length].fill(byte);
            assert_loads_or_is_refused(settings, &vec![file(&name, archive)]);
        }
    }
}

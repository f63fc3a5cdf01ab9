//! MNIST's relatives, under the names and in the layouts that their publishers use.

use super::{Tree, assert_fails, file, idx, load, npy, zip};
use crate::samples::Samples;

/// Both splits of a set with two images of 2 × 2. `SPLIT` in the names stands for the split.
fn mnist_like(images_name: &str, labels_name: &str, labels: &[u8]) -> Tree {
    let images = idx(8, &[2, 2, 2], &[1, 2, 3, 4, 5, 6, 7, 8]);
    let files = |split| {
        [file(&images_name.replace("SPLIT", split), &images), file(&labels_name.replace("SPLIT", split), labels)]
    };
    ["train", "test"].into_iter().flat_map(files).collect()
}

fn emnist(set: &str, labels: [u8; 2]) -> Tree {
    let [images_name, labels_name] =
        ["images-idx3", "labels-idx1"].map(|content| format!("gzip/emnist-{set}-SPLIT-{content}-ubyte.gz"));
    mnist_like(&images_name, &labels_name, &idx(8, &[2], &labels))
}

#[test]
fn emnist_is_turned_upright_and_its_letters_count_from_zero() {
    let settings = "source = 'mnist'\npath = ''";
    for (set, stored, labels, last_class) in [
        ("letters", [26, 1], [25, 0], "Z"),
        ("balanced", [46, 1], [46, 1], "t"),
        ("bymerge", [36, 1], [36, 1], "a"),
        ("byclass", [61, 1], [61, 1], "z"),
    ] {
        let (data, _) = load(settings, &emnist(set, stored)).unwrap();
        assert_eq!(data.test, Samples::bytes(vec![1, 3, 2, 4, 5, 7, 6, 8], 4, labels.into()));
        assert_eq!((data.stored_samples(), data.classes), (Some(&data.test), labels[0] as usize + 1));
        assert_eq!(data.class_names.unwrap().last().unwrap(), last_class);
    }
    assert_fails(settings, &emnist("letters", [1, 0]), "image 1 has the label 0, but this set's are 1 to 26");
    assert_fails(settings, &emnist("digits", [1, 0])[..3].to_vec(), "found no emnist-digits-test-labels-idx1-ubyte");
}

#[test]
fn other_relatives_of_mnist_load_under_their_published_names() {
    let npz = |shape: &str, values: &[u8]| zip(&vec![file("arr_0.npy", npy("|u1", shape, values))]);
    let kuzushiji = ["train", "test"].into_iter().flat_map(|split| {
        let images = npz("(2, 2, 2)", &[1, 2, 3, 4, 5, 6, 7, 8]);
        [file(&format!("k49-{split}-imgs.npz"), images), file(&format!("k49-{split}-labels.npz"), npz("(2,)", &[7, 2]))]
    });
    // The class, NIST's series, the writer, and five more facts.
    let facts: [[i32; 8]; 2] = [[7, 4, 2578, 69, 37, 279_260, 0, 0], [2, 4, 2359, 55, 32, 253_328, 0, 0]];
    let facts: Vec<u8> = facts.as_flattened().iter().flat_map(|fact| fact.to_be_bytes()).collect();
    let plain = idx(8, &[2], &[7, 2]);
    for files in [
        kuzushiji.collect(),
        mnist_like("qmnist-SPLIT-images-idx3-ubyte", "qmnist-SPLIT-labels-idx2-int", &idx(12, &[2, 8], &facts)),
        mnist_like("raw/kmnist-SPLIT-images.idx3-ubyte", "raw/kmnist-SPLIT-labels.idx1-ubyte", &plain),
        mnist_like("SPLIT_images_idx3_ubyte", "SPLIT_labels_idx1_ubyte", &plain),
    ] {
        let (data, digests) = load("source = 'mnist'\npath = ''", &files).unwrap();
        assert_eq!((data.test, digests.len()), (Samples::bytes((1..=8).collect(), 4, vec![7, 2]), 4), "{}", files[0].0);
    }
}

#[test]
fn one_of_several_sets_is_chosen_by_naming_a_file_of_it() {
    let files = [emnist("digits", [9, 0]), emnist("letters", [3, 2])].concat();
    let choices = r#""gzip/emnist-digits-train-images-idx3-ubyte.gz", "gzip/emnist-letters-train-images"#;
    let message = format!("several data sets here; let data.path name one of its files: {choices}");
    assert_fails("source = 'mnist'\npath = ''", &files, &message);
    let (letters, _) =
        load("source = 'mnist'\npath = 'gzip/emnist-letters-test-labels-idx1-ubyte.gz'", &files).unwrap();
    assert_eq!(letters.test.labels, [2, 1]);

    // Another set in torchvision's root is never taken for the one that was asked for.
    let other = mnist_like("KMNIST/raw/SPLIT-images-idx3-ubyte", "KMNIST/raw/SPLIT-labels-idx1-ubyte", &[]);
    assert_fails("source = 'mnist'\npath = ''", &other, r#"name one of its files: "KMNIST/raw/train-images"#);
}

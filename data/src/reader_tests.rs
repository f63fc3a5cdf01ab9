//! The readers of folders and archives, on files made here. All are too small for the cache.

use crate::{DataConfig, Dataset, Samples, Shape};
use fedclock_base::{Error, Result};
use std::io::{Cursor, Write};
use tempfile::TempDir;

type Tree = Vec<(String, Vec<u8>)>;

fn file(name: &str, content: impl AsRef<[u8]>) -> (String, Vec<u8>) {
    (name.into(), content.as_ref().into())
}

fn folder(files: &Tree) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    for (name, content) in files {
        let path = folder.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, content).unwrap();
    }
    folder
}

fn tar_gz<'a>(files: impl IntoIterator<Item = &'a (String, Vec<u8>)>) -> Vec<u8> {
    let mut tar = tar::Builder::new(flate2::write::GzEncoder::new(Vec::new(), Default::default()));
    for (name, content) in files {
        let mut header = tar::Header::new_gnu();
        header.set_size(content.len() as u64);
        tar.append_data(&mut header, format!("./{name}"), &content[..]).unwrap();
    }
    tar.into_inner().unwrap().finish().unwrap()
}

fn zip(files: &Tree) -> Vec<u8> {
    let mut zip = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for (name, content) in files {
        zip.start_file(name, zip::write::SimpleFileOptions::default()).unwrap();
        zip.write_all(content).unwrap();
    }
    zip.finish().unwrap().into_inner()
}

/// The data and its digests. The paths in `settings` are within `files`.
fn load(settings: &str, files: &Tree) -> Result<(Dataset, Vec<String>)> {
    let (folder, mut inputs) = (folder(files), Vec::new());
    let mut config: DataConfig = toml::from_str(settings).unwrap();
    config.validate()?;
    config.paths_mut().into_iter().for_each(|(_, path)| *path = folder.path().join(&path));
    let data = Dataset::load(&config, 1, &mut inputs)?;
    Ok((data, inputs.into_iter().map(|input| input.sha256).collect()))
}

fn assert_fails(settings: &str, files: &Tree, message: &str) {
    let Err(Error::Input(error)) = load(settings, files) else { panic!("wanted {message}") };
    assert!(error.contains(message), "{error}");
}

fn shard(user: &str, x: &str, y: &str) -> String {
    format!(r#"{{"user_data": {{"{user}": {{"y": {y}, "x": {x}}}}}, "users": ["{user}"]}}"#)
}

#[test]
fn leaf_reads_alike_from_a_folder_and_from_archives_in_any_order() {
    let files = vec![
        file("set/data/train/0.json", shard("10", "[[0, 1, 1, 0]]", "[3]")),
        file("set/data/train/1.json", shard("9", "[[0.5, 2, 3, 4], [5, 6, 7, 8]]", "[0.0, 1.0]")),
        file("set/data/train/._1.json", "left by macOS"),
        file("set/data/test/0.json", shard("10", "[[1, 1, 0, 0]]", "[2]")),
        file("set/data/all_data/0.json", "never read"),
    ];
    let archives =
        [file("a.tar.gz", tar_gz(&files)), file("b.tgz", tar_gz(files.iter().rev())), file("c.zip", zip(&files))];
    let all = [files, archives.into()].concat();
    for path in ["set", "set/data", "a.tar.gz", "b.tgz", "c.zip"] {
        let (data, _) = load(&format!("source = 'leaf'\npath = '{path}'\nshape = [1, 2, 2]"), &all).unwrap();
        let train = vec![0.5, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 8.0, 0.0, 1.0, 1.0, 0.0];
        assert_eq!(data.stored_samples(), Some(&Samples::floats(train, 4, vec![0, 1, 3])));
        assert_eq!(data.test, Samples::floats(vec![1.0, 1.0, 0.0, 0.0], 4, vec![2]));
        assert_eq!(
            (data.client_ids.unwrap(), data.sizes, data.test_clients),
            (vec!["9".into(), "10".into()], vec![2, 1], vec![1])
        );
        assert_eq!((data.shape, data.classes, data.is_text), (Shape::image(1, 2, 2), 4, false));
    }
}

#[test]
fn leaf_text_is_positions_in_the_alphabet_and_pixels_are_bytes() {
    let settings = "source = 'leaf'\npath = 'a.json'\ntest_path = 'b.json'";
    let both = |x: &str, y: &str| vec![file("a.json", shard("LEAR", x, y)), file("b.json", shard("LEAR", x, y))];
    let (text, digests) = load(settings, &both(r#"["A b"]"#, r#"["!"]"#)).unwrap();
    assert_eq!((text.is_text, text.classes, text.scaling, digests.len()), (true, 80, vec![[1.0, 0.0]; 3], 2));
    assert_eq!(text.test, Samples::bytes(vec![25, 1, 54], 3, vec![2]));
    let (pixels, _) = load(settings, &both("[[0.2, 1.0]]", "[0]")).unwrap();
    assert_eq!((pixels.test, pixels.scaling[0]), (Samples::bytes(vec![51, 255], 2, vec![0]), [1.0 / 255.0, 0.0]));
}

#[test]
fn leaf_faults_name_the_file() {
    let good = file("a.json", shard("u", "[[1, 2]]", "[0]"));
    let archive = tar_gz([&good]);
    let mut flipped = archive.clone();
    flipped[archive.len() - 6] ^= 1;
    for (rest, other, message) in [
        ("path = ''", file("b.json", &good.1), r#"b.json: the user "u" is in"#),
        ("path = ''", file("b.json", &good.1[..30]), "b.json: the file is truncated"),
        ("path = ''", file("b.json", shard("v", "[[1]]", "[0]")), r#"b.json: the samples of "v" have 1 numbers"#),
        ("path = 'b.json'", file("b.json", shard("v", "[]", "[]")), "b.json: there are no training samples"),
        ("path = 'b.tgz'", file("b.tgz", &archive[..archive.len() / 2]), "b.tgz: this is not a whole tar"),
        ("path = 'b.tgz'", file("b.tgz", flipped), "b.tgz: this is not a whole tar"),
        ("path = 'b.tgz'", file("b.tgz", tar_gz([&file("x/c.json", "[")])), "b.tgz/x/c.json: the file is truncated"),
        ("path = ''\nshape = [1, 28, 28]", good.clone(), "data.shape: makes 784 values a sample, but the data has 2"),
        ("path = ''", good.clone(), "data.holdout: 0.1 of 1 samples leaves none to test on"),
    ] {
        assert_fails(&format!("source = 'leaf'\n{rest}"), &vec![good.clone(), other], message);
    }
}

#[test]
fn leaf_labels_may_have_any_usual_shape_or_type() {
    let settings = "source = 'leaf'\npath = 'a.json'\ntest_path = 'a.json'";
    let files = |y: &str| vec![file("a.json", shard("u", "[[1], [2], [3]]", y))];
    for y in [
        "[1, 0, 1]",
        "[1.0, -0.0, 1e0]",
        r#"["1", "0", "1.0"]"#,
        "[true, false, true]",
        "[[1], [0], [1]]",
        "[[0.0, 1.0], [1.0, 0.0], [0.0, 1.0]]",
        "[[false, true], [true, false], [false, true]]",
        r#"["dog", "cat", "dog"]"#,
    ] {
        assert_eq!(load(settings, &files(y)).unwrap().0.test.labels, [1, 0, 1], "{y}");
    }
    let (signs, _) = load(&format!("{settings}\nclasses = ['-1', '1']"), &files("[1, -1, 1]")).unwrap();
    assert_eq!(signs.test.labels, [1, 0, 1]);
    assert_fails(settings, &files("[1, -1, 1]"), r#"a.json: user "u": sample 1: the label "-1" is not a whole number"#);
    assert_fails(settings, &files("[1, 0, 0.5]"), r#"sample 2: the label "0.5" is not a whole number"#);
    assert_fails(settings, &files(r#"["tea", "milk", "tea."]"#), r#""tea." differs from "tea" only in punctuation"#);
}

/// The header of an IDX file with the type `code`, and then `values`.
fn idx(code: u8, extents: &[u32], values: &[u8]) -> Vec<u8> {
    let extent_bytes: Vec<u8> = extents.iter().flat_map(|extent| extent.to_be_bytes()).collect();
    [&[0, 0, code, extents.len() as u8], &extent_bytes[..], values].concat()
}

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
    let npz = |shape: &str, values: &[u8]| {
        let header = format!("{{'descr': '|u1', 'fortran_order': False, 'shape': {shape}}}\n");
        let array = [b"\x93NUMPY\x01\0", &[header.len() as u8, 0][..], header.as_bytes(), values].concat();
        zip(&vec![file("arr_0.npy", array)])
    };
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

/// Batch `n` of six has one image, of the class `n`.
fn cifar(name: impl Fn(&str) -> String, batch: impl Fn(u8, &[u8]) -> Vec<u8>) -> Tree {
    let names = (1..=5).map(|n| format!("data_batch_{n}")).chain(["test_batch".into()]);
    names.zip(1..).map(|(own, n)| (name(&own), batch(n, &cifar_image(n)))).collect()
}

fn cifar_image(n: u8) -> Vec<u8> {
    (0..3072).map(|place| (place % 200) as u8 + n).collect()
}

/// As Python 2 pickles `{'labels': [label], 'data': a 1×3072 array}`.
fn python_batch(label: u8, image: &[u8]) -> Vec<u8> {
    pickled_batch(&[b"U\x06labels]K", &[label][..], b"a"].concat(), image)
}

/// `labels` is the pickled keys and values that come before `data`.
fn pickled_batch(labels: &[u8], image: &[u8]) -> Vec<u8> {
    let before = b"U\x04datacnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\nK\x00\x85U\x01b\x87R(K\x01K\x01M\x00\x0c\x86\
        cnumpy\ndtype\nU\x02u1K\x00K\x01\x87R(K\x03U\x01|NNNJ\xff\xff\xff\xffJ\xff\xff\xff\xffK\x00tb\x89T\x00\x0c\x00\x00";
    [b"\x80\x02}(", labels, before, image, b"tbu."].concat()
}

#[test]
fn both_forms_of_cifar_read_alike_packed_or_not() {
    let binary = cifar(|name| format!("cifar-10-batches-bin/{name}.bin"), |label, image| [&[label], image].concat());
    let python = cifar(|name| format!("cifar-10-batches-py/{name}"), python_batch);
    let packed = vec![file("cifar-10-python.tar.gz", tar_gz(python.iter().rev()))];
    let settings = "source = 'cifar10'\npath = ''";
    for (files, inputs) in [(&binary, 6), (&python, 6), (&packed, 1)] {
        let (data, digests) = load(settings, files).unwrap();
        let train = Samples::bytes((1..=5).flat_map(cifar_image).collect(), 3072, vec![1, 2, 3, 4, 5]);
        assert_eq!((data.stored_samples(), &data.test), (Some(&train), &Samples::bytes(cifar_image(6), 3072, vec![6])));
        assert_eq!((data.shape, data.classes, digests.len()), (Shape::image(3, 32, 32), 10, inputs));
    }
    let changed = |files: &Tree, content: &[u8]| [&files[..5], &[file(&files[5].0, content)]].concat();
    assert_fails(settings, &binary[1..].to_vec(), "data_batch_1.bin is missing");
    assert_fails(settings, &changed(&binary, &[0; 3072]), "test_batch.bin: the file is truncated");
    assert_fails(settings, &changed(&python, &python_batch(10, &cifar_image(0))), "image 0 has the label 10");
    assert_fails(settings, &changed(&python, b"\x80\x02}."), "test_batch: the pickle needs `data`");
}

#[test]
fn both_forms_of_cifar100_give_fine_or_coarse_labels_with_their_names() {
    let names = |kind: &str, count: usize| Vec::from_iter((0..count).map(|class| format!("{kind}{class}")));
    let short_string = |text: &str| [b"U", &[text.len() as u8][..], text.as_bytes()].concat();
    let (mut binary, mut python, mut meta) = (Tree::new(), Tree::new(), b"\x80\x02}(".to_vec());
    for (kind, count) in [("fine", 100), ("coarse", 20)] {
        binary
            .push(file(&format!("cifar-100-binary/{kind}_label_names.txt"), names(kind, count).join("\r\n") + "\n\n"));
        meta.extend([short_string(&format!("{kind}_label_names")), b"](".to_vec()].concat());
        meta.extend(names(kind, count).iter().flat_map(|name| short_string(name)).chain(*b"e"));
    }
    python.push(file("cifar-100-python/meta", [&meta[..], b"u."].concat()));
    for (split, coarse, fine) in [("train", 11, 19), ("test", 10, 49)] {
        let image = cifar_image(fine);
        binary.push(file(&format!("cifar-100-binary/{split}.bin"), [&[coarse, fine], &image[..]].concat()));
        let labels = [b"U\x0bfine_labels]K", &[fine][..], b"aU\x0dcoarse_labels]K", &[coarse], b"a"].concat();
        python.push(file(&format!("cifar-100-python/{split}"), pickled_batch(&labels, &image)));
    }
    let packed = vec![file("cifar-100-python.tar.gz", tar_gz(&python))];
    let settings = "source = 'cifar100'\npath = ''";
    for files in [&binary, &python, &packed] {
        for (choice, kind, count, [train, test]) in
            [("", "fine", 100, [19, 49]), ("label_column = 'coarse_label'", "coarse", 20, [11, 10])]
        {
            let (data, _) = load(&format!("{settings}\n{choice}"), files).unwrap();
            assert_eq!(data.stored_samples(), Some(&Samples::bytes(cifar_image(19), 3072, vec![train])));
            assert_eq!(data.test, Samples::bytes(cifar_image(49), 3072, vec![test]));
            assert_eq!((data.classes, data.class_names), (count, Some(names(kind, count))));
        }
    }
    assert_eq!(load(settings, &python[1..].to_vec()).unwrap().0.test.labels, [49]);
    assert_fails(settings, &python[..2].to_vec(), "test is missing");
    assert_fails(&format!("{settings}\nlabel_column = 'y'"), &python, r#"must be "fine_label" or "coarse_label""#);
    assert_fails("source = 'cifar10'\npath = ''", &binary, r#"looks like CIFAR-100, whose data.source is "cifar100""#);
    binary[3].1.pop();
    assert_fails(settings, &binary, "test.bin: the file is truncated or is no batch of CIFAR-100, which has 3074");
}

/// A square of one colour.
fn picture(name: &str, side: u32, colour: [u8; 3]) -> (String, Vec<u8>) {
    let (mut bytes, format) = (Cursor::new(Vec::new()), image::ImageFormat::from_path(name).unwrap());
    image::RgbImage::from_pixel(side, side, colour.into()).write_to(&mut bytes, format).unwrap();
    file(name, bytes.into_inner())
}

#[test]
fn client_maps_give_images_their_clients_and_labels() {
    let header = "client_id,sample_path,label_name,label_id";
    let mut files = vec![
        file("client_data_mapping/train.csv", format!("{header}\n10,w/a.png,cat,2\n9,w\\b.JPG,dog,0\n")),
        file("client_data_mapping/test.csv", "Label_ID;Client_ID;Sample_Path\r\n1;11;c.png\r\n"),
        picture("w/a.png", 4, [10, 20, 30]),
        picture("w/b.JPG", 9, [128, 128, 128]),
        picture("test/c.png", 1, [1, 2, 3]),
    ];
    let settings = "source = 'images'\npath = ''\nshape = [3, 1, 2]";
    let (data, digests) = load(settings, &files).unwrap();
    let train = Samples::bytes([[10, 10, 20, 20, 30, 30], [128; 6]].concat(), 6, vec![2, 0]);
    assert_eq!(
        (data.stored_samples(), &data.test),
        (Some(&train), &Samples::bytes(vec![1, 1, 2, 2, 3, 3], 6, vec![1]))
    );
    assert_eq!((&data.sizes, &data.test_clients, data.client_rows(0, vec![0]).1), (&vec![1, 1, 0], &vec![2], vec![1]));

    files[2] = picture("w/a.png", 4, [10, 20, 31]);
    let (_, changed) = load(settings, &files).unwrap();
    assert!(digests.len() == 3 && digests[..2] == changed[..2] && digests[2] != changed[2]);

    assert_fails("source = 'images'\npath = ''", &files, "b.JPG: its shape is [3, 9, 9], but that of");
    let many = [&files[..], &[file("many.csv", format!("{header}\n{}", "1,w/a.png,cat,0\n".repeat(700)))]].concat();
    assert_fails(
        "source = 'images'\npath = ''\nclient_map = 'many.csv'\nshape = [3, 3000, 3000]",
        &many,
        "a smaller data.shape",
    );
    files[2].1.truncate(45);
    assert_fails(settings, &files, "a.png: the image is truncated or damaged");
    files.remove(3);
    assert_fails(settings, &files, "train.csv: line 3: there is no file");
}

#[test]
fn folders_name_the_classes_and_a_moved_image_changes_the_digest() {
    let tree = |names: [&str; 3]| {
        let pictures = names.iter().zip(1..).map(|(name, grey)| picture(name, 1, [grey; 3]));
        pictures.chain([file("train/cat/Thumbs.db", "")]).collect::<Tree>()
    };
    let settings = "source = 'images'\npath = ''\nshape = [1, 1]";
    let (data, digests) = load(settings, &tree(["train/dog/x/a.png", "train/cat/b.png", "val/dog/c.png"])).unwrap();
    assert_eq!(data.stored_samples(), Some(&Samples::bytes(vec![2, 1], 1, vec![0, 1])));
    assert_eq!((data.test.labels, data.class_names.unwrap()), (vec![1], vec!["cat".to_owned(), "dog".to_owned()]));
    assert_ne!(load(settings, &tree(["train/dog/x/a.png", "train/cat/b.png", "val/cat/c.png"])).unwrap().1, digests);
    assert_fails(settings, &tree(["train/dog/a.png", "train/b.png", "val/dog/c.png"]), r#""b.png" have no class"#);
    assert_fails(
        settings,
        &tree(["train/dog/a.png", "train/cat/b.png", "Test/cow/c.png"]),
        r#"the class "cow" is not in"#,
    );
    assert_fails(
        settings,
        &vec![file("cat/a.gif", "GIF89a"), picture("dog/b.png", 1, [0; 3])],
        "a.gif: this is no PNG or JPEG",
    );
    assert_fails(
        settings,
        &tree(["train/all/cat/a.png", "train/all/dog/b.png", "train/all/dog/c.png"]),
        "the only class is \"all\"",
    );
}

#[test]
fn folders_that_spell_one_class_in_two_ways_are_refused_unless_listed() {
    let settings = "source = 'images'\npath = ''\ntest_path = ''";
    let tree = |classes: [&str; 2]| Tree::from(classes.map(|class| picture(&format!("{class}/1.png"), 1, [0; 3])));
    let files = tree(["hot dog", "hot_dog"]);
    assert_fails(settings, &files, r#"the class "hot_dog" differs from "hot dog" only in spacing"#);
    assert_eq!(load(&format!("{settings}\nclasses = ['hot_dog', 'hot dog']"), &files).unwrap().0.test.labels, [1, 0]);
    if cfg!(target_os = "linux") {
        assert_eq!(load(settings, &tree(["A", "a"])).unwrap().0.classes, 2);
    }
}

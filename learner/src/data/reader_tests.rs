//! The readers of folders and archives, on files made here. All are too small for the cache.

use super::*;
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
    let before = b"U\x04datacnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\nK\x00\x85U\x01b\x87R(K\x01K\x01M\x00\x0c\x86\
        cnumpy\ndtype\nU\x02u1K\x00K\x01\x87R(K\x03U\x01|NNNJ\xff\xff\xff\xffJ\xff\xff\xff\xffK\x00tb\x89T\x00\x0c\x00\x00";
    [b"\x80\x02}(U\x06labels]K", &[label][..], b"a", before, image, b"tbu."].concat()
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

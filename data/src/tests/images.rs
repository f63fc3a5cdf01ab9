//! Image files, listed in client maps or sorted into a folder for each class.

use super::{Tree, assert_fails, file, load};
use crate::samples::Samples;
use std::io::Cursor;

/// A square of one colour.
fn picture(name: &str, side: u32, colour: [u8; 3]) -> (String, Vec<u8>) {
    let mut bytes = Cursor::new(Vec::new());
    let format = image::ImageFormat::from_path(name).unwrap();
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
    assert_eq!(
        (&data.sizes, &data.test_clients, data.client_rows(0, vec![0]).rows),
        (&vec![1, 1, 0], &vec![2], vec![1])
    );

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

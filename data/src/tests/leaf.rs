//! LEAF's shards, loose and in archives.

use super::{assert_fails, file, load, tar_gz, zip};
use crate::samples::{Samples, Shape};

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

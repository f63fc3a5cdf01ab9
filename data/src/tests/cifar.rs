//! CIFAR-10 and CIFAR-100, in their binary and their Python form.

use super::{Tree, assert_fails, file, load, tar_gz};
use crate::samples::{Samples, Shape};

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

//! The reader on archives that are made here, byte by byte.

use super::*;
use std::io::{Cursor, Write};

fn parse(bytes: &[u8]) -> Result<Loaded, String> {
    assemble(archive::parse(bytes)?.parts)
}

/// (name, dtype, the rest of the header, data)
type Entry<'a> = (&'a str, &'a str, &'a str, &'a [u8]);

const C_ORDER: &str = "'fortran_order': False, 'shape': (2, 3)";
const PAIR: &str = "'fortran_order': False, 'shape': (2,)";

/// A valid archive of two samples, with `changes` in place of the entries of the same name.
fn archive(changes: &[Entry]) -> Vec<u8> {
    let x = &[1, 2, 3, 4, 5, 6][..];
    let valid = [
        ("x", "|i1", C_ORDER, x),
        ("y", "|u1", PAIR, &[1, 0]),
        ("x_test", "|i1", C_ORDER, x),
        ("y_test", "|u1", PAIR, &[1, 0]),
    ];
    let unchanged = valid.iter().filter(|entry| changes.iter().all(|change| change.0 != entry.0));
    let mut zip = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for (name, dtype, rest, data) in unchanged.chain(changes).filter(|entry| !entry.1.is_empty()) {
        let header = format!("{{'descr': '{dtype}', {rest}}}\n");
        let stored = zip::write::SimpleFileOptions::default().compression_method(zip::CompressionMethod::Stored);
        zip.start_file(format!("{name}.npy"), stored).unwrap();
        zip.write_all(&[b"\x93NUMPY\x01\0", &[header.len() as u8, 0][..], header.as_bytes(), data].concat()).unwrap();
    }
    zip.finish().unwrap().into_inner()
}

#[test]
fn column_major_and_big_endian_arrays_read_like_plain_ones() {
    let x = ("x", ">i2", "'fortran_order': True, 'shape': (2, 3)", &[0, 1, 0, 4, 0, 2, 0, 5, 0, 3, 0, 6][..]);
    let loaded = parse(&archive(&[x, ("client", "|S2", PAIR, b"109\0")])).unwrap();
    assert_eq!(loaded.train.features, Samples::floats(vec![1.0, 2.0, 3.0, 4.0, 5.0, 6.0], 3, vec![0; 2]).features);
    assert_eq!(loaded.train, loaded.test);
    let owners = loaded.owners.unwrap();
    assert_eq!((owners.ids, owners.train), (vec!["9".to_owned(), "10".to_owned()], vec![1, 0]));
}

#[test]
fn beside_a_plain_x_and_y_only_the_plain_names_count() {
    let plain = parse(&archive(&[])).unwrap();
    for name in ["X", "x_train", "Y", "test_y", "train_client", "Client", "client_test"] {
        let bytes = archive(&[(name, "|u1", PAIR, &[5, 6])]);
        let warnings = archive::parse(&bytes).unwrap().warnings;
        assert!(warnings.iter().any(|warning| warning.contains(&format!("[{name:?}] are not used"))), "{warnings:?}");
        let loaded = parse(&bytes).unwrap();
        assert_eq!((&loaded.train, &loaded.test, loaded.owners), (&plain.train, &plain.test, None), "{name}");
    }
    let both = archive(&[("client", "|u1", PAIR, &[3, 4]), ("client_train", "|u1", PAIR, &[5, 6])]);
    assert_eq!(parse(&both).unwrap().owners.unwrap().ids, ["3", "4"]);
}

#[test]
fn a_split_is_found_anywhere_in_the_name_of_a_file() {
    let without_test = archive(&[("x_test", "", "", &[]), ("y_test", "", "", &[])]);
    for names in [["client_train_0", "client_test_0"], ["trainset", "testset"], ["dev_0", "eval"]] {
        let folder = tempfile::tempdir().unwrap();
        for name in names {
            std::fs::write(folder.path().join(format!("{name}.npz")), &without_test).unwrap();
        }
        let loaded = read(folder.path(), &mut Vec::new()).unwrap();
        assert_eq!((loaded.train.len(), loaded.test.len()), (2, 2), "{names:?}");
    }
}

#[test]
fn faults_name_the_array() {
    let changes: [(Entry, &str); 8] = [
        (("x_test", "", "", &[]), "no array `x_test`"),
        (("x", "|i1", C_ORDER, &[1]), "`x` is damaged"),
        (("x", "|u1", C_ORDER, &[0; 6]), "only one of `x` and `x_test` holds bytes"),
        (("x", "<f4", C_ORDER, &[0xff; 24]), "`x` has NaN in sample 0"),
        (("x", "<f4", "'fortran_order': False, 'shape': (99999999, 99999)", &[]), "over the limit"),
        (("y", "|i1", PAIR, &[0, 0xff]), "`y` has -1 in sample 1"),
        (("y", "|u1", C_ORDER, &[0; 6]), "one value for each of 2 samples"),
        (("client", "|O", PAIR, &[]), "`client` holds Python objects"),
    ];
    for (change, message) in changes {
        let error = parse(&archive(&[change])).err().unwrap();
        assert!(error.contains(message), "{error}");
    }
}

#[test]
fn a_cut_or_flipped_archive_is_refused() {
    let mut bytes = archive(&[]);
    assert!(parse(&bytes[..bytes.len() - 30]).err().unwrap().contains("truncated"));
    let data = bytes.windows(3).position(|window| window == [4, 5, 6]).unwrap();
    bytes[data] = 9;
    assert!(parse(&bytes).err().unwrap().contains("`x` is damaged"));
}

/// Files may be named `eval` or `dev`, but these words have never given an array a split.
#[test]
fn only_the_shared_words_give_an_array_its_split() {
    let names =
        ["x_train", "y_train", "x_eval", "y_eval", "dev_x", "dev_y", "xValid", "y_validation"].map(String::from);
    let used: Vec<String> = names::roles(&names).unwrap().into_values().collect();
    assert_eq!(used, ["x_train", "y_train", "xValid", "y_validation"]);
}

//! Knows the forms that hold a model but cannot be read as weights, so that the message can name the way round.

use super::tensor::SAVE_AGAIN;
use fedclock_formats::lfs::is_lfs_pointer;
use fedclock_formats::npy::Archive;

const FROM_KERAS: &str = "Keras's layouts differ from PyTorch's, so copy the weights into a PyTorch model, and";

pub(super) fn describe_file(bytes: &[u8]) -> String {
    let is_at = |offset: usize, mark: &[u8]| bytes.get(offset..).is_some_and(|rest| rest.starts_with(mark));
    match bytes {
        [] => "the file is empty".into(),
        _ if is_lfs_pointer(bytes) => {
            "this is a Git LFS pointer, not the weights that it stands for; fetch them with `git lfs pull`".into()
        }
        _ if is_at(0, b"\x89HDF") => format!("this is an HDF5 file, as Keras saves; {FROM_KERAS} {SAVE_AGAIN}"),
        _ if is_at(4, b"TFL3") => format!("this is a TensorFlow Lite model; in PyTorch, {SAVE_AGAIN}"),
        _ if is_at(0, b"GGUF") => format!("this is a GGUF model; in PyTorch, {SAVE_AGAIN}"),
        // ONNX has no mark, but starts with its small version number as protobuf's field 1, and then another field.
        [0x08, 1..=0x20, 0x12 | 0x1a | 0x3a, ..] => {
            format!("this is an ONNX model; from the PyTorch model that it was exported from, {SAVE_AGAIN}")
        }
        [0x1f, 0x8b, ..] | [0xfd, b'7', b'z', ..] | [b'B', b'Z', b'h', ..] => {
            "the file is compressed with gzip, xz or bzip2; unpack it first".into()
        }
        _ if bytes.trim_ascii_start().starts_with(b"<") => {
            "this is a web page, not weights; download the file itself again".into()
        }
        _ => format!(
            "this is not a file of weights from safetensors, torch.save, pickle or numpy, nor an index of shards; \
             {SAVE_AGAIN}"
        ),
    }
}

/// `None` for an archive that may hold readable weights.
pub(super) fn describe_archive(archive: &Archive) -> Option<String> {
    let has = |ending: &str| archive.file_names().any(|name| name.ends_with(ending));
    if has("/archive_format") || has("serialized_exported_program.json") {
        Some("this is a program from torch.export; save its weights with torch.save(torch.export.load(FILE).state_dict, NEW)".into())
    } else if has(".weights.h5") {
        Some(format!("this is a Keras model; {FROM_KERAS} {SAVE_AGAIN}"))
    } else {
        None
    }
}

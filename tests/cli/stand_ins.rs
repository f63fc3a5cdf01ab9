//! Builds stand-ins for NVIDIA's libraries with `g++`.

use crate::repository;
use std::path::Path;
use std::process::Command;
use std::sync::Mutex;

fn read(path: &str) -> String {
    std::fs::read_to_string(repository(path)).unwrap()
}

/// Puts a library of this source at `file`. Each one is compiled once, and kept in the build folder.
fn install(file: &Path, source: &str) {
    static COMPILING: Mutex<()> = Mutex::new(());
    let name = file.file_name().unwrap().to_str().unwrap();
    let kept = Path::new(env!("CARGO_TARGET_TMPDIR"));
    let library = kept.join(format!("{}-{name}", fedclock_base::digest(source.as_bytes())));
    let _alone = COMPILING.lock();
    if !library.exists() {
        let folder = tempfile::tempdir_in(kept).unwrap();
        std::fs::write(folder.path().join("library.cpp"), source).unwrap();
        let flags = format!("-std=c++17 -O1 -shared -fPIC -U_FORTIFY_SOURCE -Wl,-soname,{name} library.cpp -o library");
        assert!(Command::new("g++").args(flags.split(' ')).current_dir(&folder).status().unwrap().success());
        std::fs::rename(folder.path().join("library"), &library).unwrap();
    }
    std::fs::create_dir_all(file.parent().unwrap()).unwrap();
    std::fs::copy(library, file).unwrap();
}

/// The driver and NVML of `fake_driver.cpp`, which runs the real kernels on the host.
pub(crate) fn install_driver(folder: &Path) {
    let index = read("learner/src/cuda/source.rs");
    let files = index.split('"').filter(|text| text.starts_with("kernels/"));
    let parts = ["host/cuda.h"].into_iter().chain(files).chain(["host/runtime.h"]);
    let kernels: String = parts.map(|part| read(&format!("learner/src/cuda/{part}"))).collect();
    install(&folder.join("libcuda.so.1"), &(kernels + &read("tests/cli/fake_driver.cpp")));
    std::fs::hard_link(folder.join("libcuda.so.1"), folder.join("libnvidia-ml.so.1")).unwrap();
}

/// The toolkit's stub of the driver, whose calls fail with the status 34.
pub(crate) fn install_stub(file: &Path) {
    install(file, r#"extern "C" int cuDriverGetVersion(int*) { return 34; }"#);
}

/// A driver that has its version and nothing else.
pub(crate) fn install_incomplete_driver(file: &Path) {
    install(file, r#"extern "C" int cuDriverGetVersion(int* version) { return *version = 12000, 0; }"#);
}

/// The NVRTC of `fake_nvrtc.cpp`, with its second library beside it. The architectures are separated by commas.
pub(crate) fn install_nvrtc(file: &Path, (major, minor): (i32, i32), architectures: &str) {
    let defines = format!("#define MAJOR {major}\n#define MINOR {minor}\n#define ARCHITECTURES {architectures}\n");
    install(file, &(defines + &read("tests/cli/fake_nvrtc.cpp")));
    install(&file.with_file_name(format!("libnvrtc-builtins.so.{major}.{minor}")), "");
}

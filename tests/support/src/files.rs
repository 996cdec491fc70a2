//! Where the checkout, its programs and the optional shared material are.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::{env, fs};

/// The top of the checkout.
pub fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).expect("the kit is in tests/support")
}

/// The text of a file, by its path from the top of the checkout.
pub fn read(path: impl AsRef<Path>) -> String {
    let path = root().join(path);
    fs::read_to_string(&path).unwrap_or_else(|error| panic!("{}: {error}", path.display()))
}

/// A path under `../shared`, where other people's CRDs and schemas are, if it exists.
pub fn shared(path: &str) -> Option<PathBuf> {
    Some(root().join("../shared").join(path)).filter(|path| path.exists())
}

/// Says what was skipped, past the harness's capture, so that it shows when the test passes.
pub fn skip(what: &str) {
    let _ = writeln!(std::io::stderr(), "skipped: {what}");
}

/// A program that `scripts/test` installs. The pinned copy wins over one on `PATH`.
pub fn program(name: &str) -> PathBuf {
    find(name).unwrap_or_else(|| panic!("{name} is not installed. Run scripts/test, which installs it"))
}

/// A program from a Debian package. Without it the test should return: it is skipped, or fails when `CI` is set.
pub fn optional_program(name: &str) -> Option<PathBuf> {
    if env::var_os("CI").is_some() {
        return Some(program(name));
    }
    let found = find(name);
    if found.is_none() {
        skip(&format!("a test that needs {name}. scripts/test says how to install it"));
    }
    found
}

fn find(name: &str) -> Option<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    // Debian puts nats-server in /usr/sbin, which is not on an ordinary user's PATH.
    let folders =
        [root().join(".tools/env/bin")].into_iter().chain(env::split_paths(&path)).chain(["/usr/sbin".into()]);
    folders.map(|folder| folder.join(name)).find(|path| path.is_file())
}

/// `$FLOWTRACE_BIN`, or else the binary that Cargo built beside this test or example.
pub fn flowtrace_binary() -> PathBuf {
    let given = env::var_os("FLOWTRACE_BIN").or_else(|| env::var_os("CARGO_BIN_EXE_flowtrace"));
    let path = given.map_or_else(
        || env::current_exe().unwrap().ancestors().nth(2).expect("a Cargo target folder").join("flowtrace"),
        PathBuf::from,
    );
    assert!(path.is_file(), "{} is missing. Run cargo build", path.display());
    path
}

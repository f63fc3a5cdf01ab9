//! The token of a run whose learners the user starts: a secret that they and the aggregator prove to each other.

use fedclock_base::{Error, Result, read_text};
use fedclock_protocol::{TOKEN_VARIABLE, Token};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

const LIMIT_MIB: u64 = 1;

/// The token, and where it was found, in words. It is in `file`, or else in the environment, or else in the user's own
/// token file.
pub(super) fn find(file: Option<&Path>) -> Result<(Token, String)> {
    let path = match (file, std::env::var_os(TOKEN_VARIABLE)) {
        (Some(path), _) => path.to_owned(),
        (None, Some(text)) => {
            let empty = || Error::Input(format!("{TOKEN_VARIABLE} is empty; unset it or give it a token"));
            let token = Token::new(&text.to_string_lossy()).ok_or_else(empty)?;
            return Ok((token, format!("${TOKEN_VARIABLE}")));
        }
        (None, None) => users_own_file()?,
    };
    let (text, _) = read_text(&path, LIMIT_MIB)?;
    let token = Token::new(&text).ok_or_else(|| Error::in_file(&path, "the token file is empty"))?;
    Ok((token, path.display().to_string()))
}

/// The token file in the user's config folder, which is made if it is missing.
fn users_own_file() -> Result<PathBuf> {
    let advice = format!("set {TOKEN_VARIABLE} or give --token-file");
    let folder = dirs::config_dir().ok_or_else(|| Error::Input(format!("you have no home folder; {advice}")))?;
    let path = folder.join("fedclock").join("token");
    if !path.exists() {
        let unmade = |cause| Error::in_file(&path, format!("cannot make a token: {cause}; {advice}"));
        create(&path, &Token::random()?).map_err(unmade)?;
    }
    Ok(path)
}

/// Writes a file that only its owner can read. Of several processes that try at once, the first one's stays.
fn create(path: &Path, token: &Token) -> io::Result<()> {
    let folder = path.parent().expect("the token is in a folder");
    std::fs::create_dir_all(folder)?;
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    writeln!(file, "{}", token.reveal())?;
    match file.persist_noclobber(path) {
        Err(failure) if failure.error.kind() != io::ErrorKind::AlreadyExists => Err(failure.error),
        _ => Ok(()),
    }
}

//! Where the token of a run with learners elsewhere comes from.

use crate::cli::TokenArgs;
use fedclock_base::{Error, Result, read_text};
use fedclock_protocol::{TOKEN_VARIABLE, Token};
use std::io::{self, Write};
use std::path::Path;

/// The token, and where it was found, in words.
pub(crate) fn find(args: &TokenArgs) -> Result<(Token, String)> {
    let path = match (&args.token_file, std::env::var_os(TOKEN_VARIABLE)) {
        (Some(path), _) => path.clone(),
        (None, Some(text)) => {
            let token = Token::new(&text.to_string_lossy()).map(|token| (token, format!("${TOKEN_VARIABLE}")));
            return token
                .ok_or_else(|| Error::Input(format!("{TOKEN_VARIABLE} is empty; unset it or give it a token")));
        }
        (None, None) => {
            let advice = format!("set {TOKEN_VARIABLE} or give --token-file");
            let folder =
                dirs::config_dir().ok_or_else(|| Error::Input(format!("you have no home folder; {advice}")))?;
            let path = folder.join("fedclock").join("token");
            if !path.exists() {
                let unmade = |cause| Error::in_file(&path, format!("cannot make a token: {cause}; {advice}"));
                create(&path, &Token::random()?).map_err(unmade)?;
            }
            path
        }
    };
    let token = Token::new(&read_text(&path, 1)?.0).ok_or_else(|| Error::in_file(&path, "the token file is empty"))?;
    Ok((token, path.display().to_string()))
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

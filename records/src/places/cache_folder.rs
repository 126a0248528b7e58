//! Where the caches are kept.

use std::path::PathBuf;

/// `$CROUPIER_CACHE_DIR`, or else `croupier` in the user's cache folder, if there is one.
pub(crate) fn cache_folder() -> Option<PathBuf> {
    let named = std::env::var_os("CROUPIER_CACHE_DIR").filter(|folder| !folder.is_empty());
    (named.map(PathBuf::from)).or_else(|| Some(dirs::cache_dir()?.join("croupier")))
}

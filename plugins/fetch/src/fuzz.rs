use bootwright_fuzz::fuzz;
use bootwright_sdk::http::Algorithm;

use crate::checksum_file::find_checksum;

/// A hash that is taken stands in the file.
#[test]
fn sidecar() {
    let (one, other) = ("5a".repeat(32), "C3".repeat(32));
    let list = format!("\u{feff}\\{other}  b/a.gz\r\n{one} *./a.gz\nSHA256 (c) = {other}\n");
    fuzz("sidecar", [list, format!("sha256:{one}")], |bytes| {
        let Ok(checksum) = find_checksum(bytes, &["a.gz".into()], Some(Algorithm::Sha256)) else { return false };
        let text = String::from_utf8_lossy(bytes).to_lowercase().replace(char::is_whitespace, "");
        assert!(checksum.hex.len() == 64 && text.contains(&checksum.hex));
        true
    });
}

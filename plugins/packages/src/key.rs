//! OpenPGP public keys, converted to the ASCII armor that both apt and rpm read.

use base64::prelude::*;
use bootwright_sdk::prelude::*;

const BEGIN: &str = "-----BEGIN PGP PUBLIC KEY BLOCK-----";
const END: &str = "-----END PGP PUBLIC KEY BLOCK-----";

/// Accepts a binary keyring, or text that contains one or more armored blocks.
pub fn convert_to_armor(key: &[u8]) -> Result<String> {
    // The header of a public-key packet, in the legacy format and in the current one.
    if matches!(key.first(), Some(0x98..=0x9a | 0xc6)) {
        return Ok(encode_armor(key));
    }
    let blocks: String = String::from_utf8_lossy(key).split(BEGIN).skip(1).map(normalize_block).collect();
    if blocks.is_empty() {
        return Err(Error::invalid(
            "expected an OpenPGP public key, binary or in ASCII armour: see `gpg --export --armor`",
        ));
    }
    Ok(blocks)
}

/// `text` follows a `BEGIN` marker. apt ignores a block that has no blank line after its headers.
fn normalize_block(text: &str) -> String {
    let body = text.split_once(END).map_or(text, |(body, _)| body);
    let lines = body.lines().map(str::trim).filter(|line| !matches!(*line, "" | "."));
    let (headers, data): (Vec<&str>, Vec<&str>) = lines.partition(|line| line.contains(':'));
    [&[BEGIN][..], &headers, &[""], &data, &[END, ""]].concat().join("\n")
}

fn encode_armor(packets: &[u8]) -> String {
    let data: String = packets.chunks(48).map(|chunk| BASE64_STANDARD.encode(chunk) + "\n").collect();
    let checksum = BASE64_STANDARD.encode(&compute_crc24(packets).to_be_bytes()[1..]);
    format!("{BEGIN}\n\n{data}={checksum}\n{END}\n")
}

/// The armor checksum of RFC 4880, section 6.1.
fn compute_crc24(bytes: &[u8]) -> u32 {
    let mut crc = 0xb7_04ce_u32;
    for byte in bytes {
        crc ^= u32::from(*byte) << 16;
        for _ in 0..8 {
            crc <<= 1;
            if crc & 0x100_0000 != 0 {
                crc ^= 0x186_4cfb;
            }
        }
    }
    crc
}

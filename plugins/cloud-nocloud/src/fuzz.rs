use bootwright_cloud::user_data;
use bootwright_fuzz::{as_text, fuzz};
use bootwright_ssh_keys::{AuthorizedKey, normalize_keys, split_user};

use crate::line;
use crate::meta_data::MetaData;

/// There is always an id, since `per-instance` steps hang on it.
fn has_id(meta_data: MetaData) -> bool {
    let id = meta_data.into_instance(Vec::new()).id;
    assert!(!id.is_empty() && id == id.trim(), "{id:?}");
    true
}

#[test]
fn meta_data() {
    let yaml = "instance-id: &a i-1\nhostname: *a\npublic-keys:\n  0: [a, 'b']\n<<: [{region: r}]\n---\ntags: {a: ~}\n";
    let json = r#"{"instance-id": "i-1", "public-keys": "a\nb", "tags": {"a": 1}}"#;
    fuzz("meta_data", [yaml, json], |bytes| MetaData::parse(bytes).is_ok_and(has_id));
}

#[test]
fn kernel_line() {
    let seeds = ["ro 'ds=nocloud-net\\;s=http://a/;i=1;h=b' quiet", "ds=nocloud"];
    fuzz("kernel_line", seeds, |bytes| as_text(bytes, |text| line::parse(text).is_some_and(has_id)));
}

/// What every cloud's step does to user-data. It stands here because `plugin new` copies that crate.
#[test]
fn unpacking() {
    let encoded = b"H4sIAAAAAAAAAysuSS0otuICANDjeXkHAAAA";
    let gzip = user_data::from_base64(encoded).unwrap();
    fuzz("unpacking", [encoded, &gzip[..], "\u{feff}steps:\n".as_bytes()], |bytes| {
        let Ok(Some(text)) = user_data::text(bytes, |_| ()) else { return false };
        assert!(text.len() <= 768 << 10 && !text.contains('\0'));
        true
    });
}

/// What every cloud's step does to SSH keys: no input yields a key that spans lines.
#[test]
fn ssh_keys() {
    let data = "AAAAC3NzaC1lZDI1NTE5AAAAIOcDy1RFoWM2ZQ7mPRH6s8NUfGkSa3VbtXLwJe4qdK0h";
    let seeds = [
        format!(
            "ops:restrict,command=\"a \\\"b\\\"\" ssh-ed25519 {data} google-ssh {{\"expireOn\":\"2030-01-01T00:00:00Z\"}}"
        ),
        format!("---- BEGIN SSH2 PUBLIC KEY ----\r\nComment: \"a\\\r\nb\"\r\n{data}\r\n---- END SSH2 PUBLIC KEY ----"),
    ];
    fuzz("ssh_keys", seeds, |bytes| {
        as_text(bytes, |text| {
            let lines = normalize_keys(split_user(text).1);
            let keys: Vec<_> = lines.iter().filter_map(|line| AuthorizedKey::parse(line).ok()).collect();
            for key in &keys {
                let expiry = key.format_expiry_option().unwrap_or_default();
                assert!(
                    ![expiry.as_str(), key.options, key.key_type, key.data, key.comment]
                        .concat()
                        .contains(['\r', '\n'])
                );
            }
            !keys.is_empty()
        })
    });
}

use bootwright_fuzz::fuzz;

use super::fstab::{expected_mounts, format_line, replace_own_line, without_swap};

fn lines(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split_inclusive(|byte| *byte == b'\n')
}

/// An edit keeps each line that is not ours, and a second one changes nothing.
#[test]
fn fstab() {
    let theirs = "# mine\r\n/dev/a / ext4 rw 0 1\n/b none swap sw\n\tLABEL=c /c\\040d xfs noauto";
    let seeds = [theirs, "UUID=2 /a\\040b ext4 x-bootwright 0 2\n", "UUID=\"1\" /a\\040b/ ext4 defaults"];
    fuzz("fstab", seeds, |before| {
        let off = without_swap(before);
        assert_eq!((without_swap(&off), lines(&off).count()), (off.clone(), lines(before).count()));
        assert!(lines(&off).zip(lines(before)).all(|(new, old)| new == old || new.strip_prefix(b"# ") == Some(old)));

        let line = format_line("UUID=1", "/a b", "ext4", &[]);
        let add = |fstab| replace_own_line(fstab, "/a b", Some(&line));
        let after = add(before);
        let theirs = |text| {
            let kept = lines(text).filter(|line| !String::from_utf8_lossy(line).contains("x-bootwright"));
            kept.map(|line| line.trim_suffix(b"\n")).collect::<Vec<_>>()
        };
        assert_eq!(theirs(&after), theirs(before));
        assert_eq!(add(&after), after);
        assert!(expected_mounts(&after).contains(&"/a b".into()));
        true
    });
}

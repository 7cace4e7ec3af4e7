//! Runs that are killed, lose power or meet a broken machine.

mod formats;
mod kills;
mod mishaps;
mod node;
mod power;

pub fn cases() -> Vec<crate::support::Case> {
    [formats::cases(), kills::cases(), mishaps::cases(), power::cases()].into_iter().flatten().collect()
}

/// `count` distinct points below `total`, in order. `BOOTWRIGHT_CRASH_SEED` picks others, and as `all`, every one.
fn seeded_points(count: usize, total: usize) -> Vec<usize> {
    assert!(total >= count, "the run has only {total} effects");
    let mut points: Vec<usize> = (0..total).collect();
    match std::env::var("BOOTWRIGHT_CRASH_SEED").as_deref().unwrap_or("1") {
        "all" => println!("all {total} points"),
        seed => {
            fastrand::Rng::with_seed(seed.parse().expect("the seed is a number")).shuffle(&mut points);
            points.truncate(count);
            points.sort_unstable();
        }
    }
    points
}

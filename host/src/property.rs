//! What the property tests share.

use proptest::test_runner::{Config, RngSeed, contextualize_config};

/// The same cases on every run, unless `PROPTEST_RNG_SEED` or `PROPTEST_CASES` asks for others.
pub fn cases(cases: u32) -> Config {
    contextualize_config(Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })
}

use bootwright_sdk::prelude::*;

/// Writes a greeting to a file.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
struct Config {
    /// The file to write.
    path: Path,
    /// Whom to greet; the machine, without it.
    name: Option<String>,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
struct Outputs {
    /// What the file says.
    greeting: String,
}

/// The least that `run` needs for this config. Anything else is denied.
fn grants(config: &Config) -> Result<Grants> {
    Ok(Grants::default().write(&config.path))
}

fn run(config: Config) -> Result<Outcome<Outputs>> {
    let greeting = format!("Hello, {}!", config.name.unwrap_or_else(|| step::current().hostname));
    fs::write(&config.path, format!("{greeting}\n"), Attributes::default())?;
    done(Outputs { greeting })
}

plugin!("PLUGIN-NAME", grants, run);

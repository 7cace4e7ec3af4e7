//! The builtins and programs that a script may run. None has an effect that the `nodeup` step lacks.

use std::mem;

use super::options::Arguments;
use super::{CREDENTIAL, DIGEST, SIDECAR, UNKNOWN};
use super::{DirectoryUse, Encoding, Evaluation, File, Installation, Interpreter, Interrupt, Launch};
use crate::kops::is_plain_name;
use crate::kops::shell::is_text;

const NAMES: &str = ": true false break continue return exit shift read mapfile readarray cd test [ umask command which \
    echo printf sleep sync date hostname uname tr head cut awk cat mkdir rm mv chmod sha256sum \
    xz unxz gzip gunzip zstd unzstd curl wget gcloud";
const TOOLBOX: &str = "/var/lib/toolbox";

pub fn is_modelled(name: &str) -> bool {
    name.ends_with("/nodeup") || NAMES.split_whitespace().any(|known| known == name)
}

impl Interpreter<'_> {
    /// Returns the exit status.
    pub(super) fn run_program(
        &mut self,
        name: &str,
        arguments: &[String],
        separator: Option<&str>,
    ) -> Evaluation<bool> {
        let arguments: Vec<&str> = arguments.iter().map(String::as_str).collect();
        let stdin = mem::take(&mut self.stdin);
        if let Some(output) = self.compute_output(name, &arguments, &stdin) {
            self.stdout += &output;
            return Ok(true);
        }
        let status = match (name, arguments.as_slice()) {
            ("false", _) => Some(false),
            ("break", []) => return Err(Interrupt::Break),
            ("continue", []) => return Err(Interrupt::Continue),
            ("return", []) => return Err(Interrupt::Return(!self.state.has_failed)),
            ("exit", []) => return Err(Interrupt::Exit(!self.state.has_failed)),
            ("return", [status]) if is_text(status) => return Err(Interrupt::Return(*status == "0")),
            ("exit", [status]) if is_text(status) => return Err(Interrupt::Exit(*status == "0")),
            ("shift", [] | [_]) => self.shift_parameters(arguments.first().unwrap_or(&"1")),
            ("read", _) => self.read_array(&arguments, &stdin, separator.unwrap_or(" \t"))?,
            ("mapfile" | "readarray", ["-t", name]) => {
                self.set_variable(name, stdin.lines().map(String::from).collect(), false)?;
                Some(true)
            }
            ("cd", [path]) => {
                self.state.working_directory = Some(self.resolve_path(path)?);
                Some(true)
            }
            ("test", condition) | ("[", [condition @ .., "]"]) => self.test_condition(condition)?,
            ("command", ["-v", _]) | ("which", [_]) | ("curl" | "wget", ["--version"]) => {
                let is_installed = self.choose_outcome()?;
                self.stdout += if is_installed { name } else { "" };
                Some(is_installed)
            }
            ("cat", [path]) if path.ends_with(".sha256") => Some(self.print_for_file(path, |_| SIDECAR.into())?),
            ("sha256sum", [path]) if !path.starts_with('-') => {
                Some(self.print_for_file(path, |path| format!("{DIGEST}{path}  {path}\n"))?)
            }
            ("sha256sum", _) => self.check_digest_list(&arguments, &stdin)?,
            ("mkdir", _) => self.create_directories(&arguments)?,
            ("rm", _) => self.remove_files(&arguments)?,
            ("mv", ["-f", source, destination] | [source, destination]) => Some(self.move_file(source, destination)?),
            ("chmod", ["+x" | "a+x" | "755" | "0755", path]) => Some(self.make_executable(path)?),
            ("xz" | "unxz", _) => self.decompress_file(name == "unxz", ".xz", &arguments)?,
            ("gzip" | "gunzip", _) => self.decompress_file(name == "gunzip", ".gz", &arguments)?,
            ("zstd" | "unzstd", _) => self.decompress_file(name == "unzstd", ".zst", &arguments)?,
            ("curl", _) => self.run_curl(&arguments, &stdin)?,
            ("wget", _) => self.run_wget(&arguments)?,
            ("gcloud", ["storage", "cp", url, path]) => Some(self.download_file(url, path)?),
            _ if name.ends_with("/nodeup") => Some(self.launch_nodeup(name, &arguments)?),
            _ => None,
        };
        status.ok_or_else(|| self.refuse(format!("the `nodeup` step has no equivalent of this use of `{name}`")))
    }

    /// For the commands that only print, and always succeed.
    fn compute_output(&self, name: &str, arguments: &[&str], stdin: &str) -> Option<String> {
        let is_date_format = |argument: &&str| ["+", "-I", "-u"].iter().any(|prefix| argument.starts_with(prefix));
        Some(match (name, arguments) {
            (":" | "true" | "sleep" | "sync", _) | ("umask", ["022" | "0022"]) => String::new(),
            ("echo", _) => arguments.join(" ") + "\n",
            ("printf", [format, values @ ..]) if !format.starts_with('-') => format_values(format, values),
            ("uname", ["-m"]) => self.host.machine.into(),
            ("uname", _) | ("hostname", []) => UNKNOWN.into(),
            ("date", _) if arguments.iter().all(is_date_format) => UNKNOWN.into(),
            ("tr", [",", "\\n" | " "]) => stdin.replace(',', "\n"),
            ("head", ["-n", "1"] | ["-n1" | "-1"]) => stdin.lines().next().unwrap_or_default().into(),
            ("awk" | "cut", _) if matches!(&*arguments.concat().replace(' ', ""), "{print$1}" | "-d-f1") => {
                stdin.split_whitespace().next().unwrap_or_default().into()
            }
            _ => return None,
        })
    }

    fn shift_parameters(&mut self, count: &str) -> Option<bool> {
        let remaining = self.get_variable("@").into_iter().skip(count.parse().ok()?).collect();
        self.store_variable("@", remaining, false);
        Some(true)
    }

    fn read_array(&mut self, arguments: &[&str], stdin: &str, separators: &str) -> Evaluation<Option<bool>> {
        let names = Arguments::parse(arguments, "-r -a=").map(|parsed| parsed.get_values(&["-a="]));
        let Some([name]) = names.as_deref() else { return Ok(None) };
        let fields = stdin.split(|c| separators.contains(c)).filter(|field| !field.is_empty());
        self.set_variable(name, fields.map(String::from).collect(), false)?;
        Ok(Some(true))
    }

    fn test_condition(&mut self, condition: &[&str]) -> Evaluation<Option<bool>> {
        let is_negated = condition.first() == Some(&"!");
        let result = match *condition.strip_prefix(&["!"]).unwrap_or(condition) {
            _ if condition.iter().any(|value| value.contains(UNKNOWN)) => return Ok(None),
            ["-n", value] | [value] => !value.is_empty(),
            ["-z", value] => value.is_empty(),
            ["-d", TOOLBOX] => self.host.has_toolbox,
            ["-e" | "-f" | "-s", path] => self.test_existence(path)?,
            [CREDENTIAL, "=~", _] => {
                self.store_variable("BASH_REMATCH", vec![CREDENTIAL.into(); 2], false);
                self.choose_outcome()?
            }
            [left, operator @ ("=" | "==" | "!="), right] => {
                let is_equal = match (left.strip_prefix(DIGEST), right.strip_prefix(DIGEST)) {
                    (Some(path), _) => self.verify_digest(path, right)?,
                    (_, Some(path)) => self.verify_digest(path, left)?,
                    _ => self.match_pattern(left, right)?,
                };
                is_equal != (operator == "!=")
            }
            _ => return Ok(None),
        };
        Ok(Some(result != is_negated))
    }

    fn resolve_path(&self, path: &str) -> Evaluation<String> {
        let base = if path.starts_with('/') { Some("") } else { self.state.working_directory.as_deref() };
        let Some(base) = base.filter(|_| is_text(path)) else {
            return Err(self.refuse("this path is not known until the script runs"));
        };
        let names = base.split('/').chain(path.split('/')).filter(|name| !matches!(*name, "" | "."));
        Ok(names.flat_map(|name| ["/", name]).collect())
    }

    fn record_directory(&mut self, directory_use: DirectoryUse, directory: &str) -> Evaluation<()> {
        self.check_not_launched()?;
        self.exploration.effects.directories.entry((directory_use, directory.into())).or_insert(self.line);
        Ok(())
    }

    /// Returns the absolute path of the file.
    pub(super) fn record_parent(&mut self, directory_use: DirectoryUse, path: &str) -> Evaluation<String> {
        let path = self.resolve_path(path)?;
        self.record_directory(directory_use, path.rsplit_once('/').unwrap_or_default().0)?;
        Ok(path)
    }

    /// Returns the absolute path of nodeup, its archive or its sidecar, and refuses any other file.
    pub(super) fn resolve_file(&mut self, path: &str) -> Evaluation<String> {
        let path = self.record_parent(DirectoryUse::Download, path)?;
        match path.rsplit('/').next() {
            Some(name) if name.starts_with("nodeup") && is_plain_name(name) => Ok(path),
            _ => Err(self.refuse(format!("{path} is not a file of the nodeup download"))),
        }
    }

    fn get_file(&mut self, path: &str) -> Option<&mut File> {
        self.state.files.get_mut(path)?.as_mut()
    }

    fn test_existence(&mut self, path: &str) -> Evaluation<bool> {
        let path = self.resolve_file(path)?;
        if !self.state.files.contains_key(&path) {
            let file = self.choose_outcome()?.then(|| File { is_executable: true, ..File::default() });
            self.state.files.insert(path.clone(), file);
        }
        Ok(self.get_file(&path).is_some())
    }

    fn print_for_file(&mut self, path: &str, get_output: fn(&str) -> String) -> Evaluation<bool> {
        let (exists, path) = (self.test_existence(path)?, self.resolve_path(path)?);
        if exists {
            self.stdout += &get_output(&path);
        }
        Ok(exists)
    }

    fn verify_digest(&mut self, path: &str, expected: &str) -> Evaluation<bool> {
        if !is_text(expected) && expected != SIDECAR {
            return Err(self.refuse("the expected hash is not known until the script runs"));
        }
        if self.get_file(path).is_none() || !self.choose_outcome()? {
            return Ok(false);
        }
        let previous = self.get_file(path).and_then(|file| file.hash.replace(expected.into()));
        if previous.is_some_and(|previous| previous != expected) {
            return Err(self.refuse("nodeup is checked against two hashes, and the `nodeup` step checks one"));
        }
        Ok(true)
    }

    /// `sha256sum --check`, with one line on standard input.
    fn check_digest_list(&mut self, arguments: &[&str], stdin: &str) -> Evaluation<Option<bool>> {
        let parsed = Arguments::parse(arguments, "-c --check --status --quiet --strict");
        let is_check = parsed.is_some_and(|parsed| parsed.has_option(&["-c", "--check"]));
        let fields: Vec<&str> = stdin.split_whitespace().collect();
        let (true, [expected, path]) = (is_check, fields.as_slice()) else { return Ok(None) };
        let (exists, path) = (self.test_existence(path)?, self.resolve_path(path)?);
        Ok(Some(exists && self.verify_digest(&path, expected)?))
    }

    fn create_directories(&mut self, arguments: &[&str]) -> Evaluation<Option<bool>> {
        let Some(parsed) = Arguments::parse(arguments, "-p -v --parents") else { return Ok(None) };
        for path in parsed.operands {
            self.record_directory(DirectoryUse::Create, &self.resolve_path(path)?)?;
        }
        Ok(Some(true))
    }

    fn remove_files(&mut self, arguments: &[&str]) -> Evaluation<Option<bool>> {
        let Some(parsed) = Arguments::parse(arguments, "-f -v --force") else { return Ok(None) };
        for path in parsed.operands {
            let path = self.resolve_file(path)?;
            self.state.files.insert(path, None);
        }
        Ok(Some(true))
    }

    fn move_file(&mut self, source: &str, destination: &str) -> Evaluation<bool> {
        let (source, destination) = (self.resolve_file(source)?, self.resolve_file(destination)?);
        if self.get_file(&source).is_none() || !self.choose_outcome()? {
            return Ok(false);
        }
        let file = self.state.files.insert(source, None).flatten();
        self.state.files.insert(destination, file);
        Ok(true)
    }

    fn make_executable(&mut self, path: &str) -> Evaluation<bool> {
        let (path, succeeds) = (self.resolve_file(path)?, self.choose_outcome()?);
        let Some(file) = self.get_file(&path).filter(|_| succeeds) else { return Ok(false) };
        file.is_executable = true;
        Ok(true)
    }

    fn decompress_file(&mut self, is_default: bool, extension: &str, arguments: &[&str]) -> Evaluation<Option<bool>> {
        let parsed = Arguments::parse(arguments, "-d -f -k -q -v -T= --decompress --force --keep --quiet --threads=");
        let Some(parsed) = parsed.filter(|parsed| is_default || parsed.has_option(&["-d", "--decompress"])) else {
            return Ok(None);
        };
        let [source] = *parsed.operands else { return Ok(None) };
        let source = self.resolve_file(source)?;
        let Some(destination) = source.strip_suffix(extension) else { return Ok(None) };
        let Some(mut file) = self.get_file(&source).cloned() else { return Ok(Some(false)) };
        if file.encoding != Encoding::Plain {
            return Ok(None);
        } else if !self.choose_outcome()? {
            return Ok(Some(false));
        }
        file.encoding = if file.hash.is_some() { Encoding::HashOfCompressed } else { Encoding::HashOfDecompressed };
        self.state.files.insert(destination.into(), Some(file));
        if !parsed.has_option(&["-k", "--keep"]) {
            self.state.files.insert(source, None);
        }
        Ok(Some(true))
    }

    fn launch_nodeup(&mut self, path: &str, arguments: &[&str]) -> Evaluation<bool> {
        let path = self.resolve_file(path)?;
        let Some(file) = self.get_file(&path).filter(|file| file.is_executable).cloned() else { return Ok(false) };
        let hash = file.hash.ok_or_else(|| self.refuse("nodeup can run here without a verified hash"))?;
        let directory = path.trim_suffix("/nodeup");
        let installation = parse_installation(directory, arguments);
        let Some(installation) = installation.filter(|_| self.state.working_directory.as_deref() == Some(directory))
        else {
            return Err(self.refuse(
                "expected nodeup to run in its own directory, with literal arguments that include \
                 --install-systemd-unit and --conf for the kube_env.yaml of its installation",
            ));
        };
        let launch = Launch { installation, hash, source: file.url.map(|url| (url, file.encoding)) };
        self.exploration.effects.launches.entry(launch).or_insert(self.line);
        self.state.has_launched = true;
        Ok(true)
    }
}

fn parse_installation(program_directory: &str, arguments: &[&str]) -> Option<Installation> {
    let (conf_arguments, mut others): (Vec<&str>, Vec<&str>) =
        arguments.iter().copied().partition(|argument| argument.starts_with("--conf="));
    others.remove(others.iter().position(|argument| *argument == "--install-systemd-unit")?);
    let [conf_argument] = *conf_arguments else { return None };
    let conf_directory = conf_argument.strip_circumfix("--conf=", "/kube_env.yaml")?.replace("//", "/");
    let is_flat = conf_directory.trim_end_matches('/') == program_directory;
    let root = match is_flat {
        true => program_directory,
        false => program_directory.strip_suffix("/bin").filter(|root| conf_directory == format!("{root}/conf"))?,
    };
    let is_valid = !root.is_empty() && others.iter().all(|argument| is_text(argument));
    is_valid.then(|| Installation { root: root.into(), is_flat, args: others.into_iter().map(String::from).collect() })
}

/// `printf`, for a format with one `%s` for each value.
fn format_values(format: &str, values: &[&str]) -> String {
    let format = format.replace("\\n", "\n");
    let pieces: Vec<&str> = format.split("%s").collect();
    if pieces.len() != values.len() + 1 || pieces.iter().any(|piece| piece.contains(['%', '\\'])) {
        return UNKNOWN.into();
    }
    pieces.iter().zip(values.iter().chain(&[""])).flat_map(|(piece, value)| [*piece, *value]).collect()
}

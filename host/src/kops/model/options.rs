//! Splits a program's arguments into options and operands, as getopt does.

#[derive(Default)]
pub struct Arguments<'a> {
    /// The value of a flag is empty.
    options: Vec<(&'static str, &'a str)>,
    pub operands: Vec<&'a str>,
}

impl<'a> Arguments<'a> {
    /// `known` lists the permitted options, separated by spaces. One that takes a value ends in `=`.
    /// Returns `None` if there is any other option.
    pub fn parse(arguments: &[&'a str], known: &'static str) -> Option<Self> {
        let find_option = |name: &str| known.split_whitespace().find(|option| option.trim_end_matches('=') == name);
        let (mut parsed, mut arguments) = (Self::default(), arguments.iter().copied());
        while let Some(argument) = arguments.next() {
            if argument == "--" {
                parsed.operands.extend(arguments.by_ref());
            } else if argument.starts_with("--") {
                let (name, attached) = argument.split_once('=').map_or((argument, None), |(a, b)| (a, Some(b)));
                let option = find_option(name)?;
                let value = if option.ends_with('=') { attached.or_else(|| arguments.next())? } else { "" };
                parsed.options.push((option, value));
            } else if let Some(mut letters) = argument.strip_prefix('-').filter(|letters| !letters.is_empty()) {
                while !letters.is_empty() {
                    let (letter, rest) = letters.split_at_checked(1)?;
                    let option = find_option(&format!("-{letter}"))?;
                    let value;
                    (value, letters) = match option.ends_with('=') {
                        true if rest.is_empty() => (arguments.next()?, ""),
                        true => (rest, ""),
                        false => ("", rest),
                    };
                    parsed.options.push((option, value));
                }
            } else {
                parsed.operands.push(argument);
            }
        }
        Some(parsed)
    }

    /// The values of the options in `names`, which are spelled as in `known`.
    pub fn get_values(&self, names: &[&str]) -> Vec<&'a str> {
        self.options.iter().filter(|(option, _)| names.contains(option)).map(|(_, value)| *value).collect()
    }

    pub fn has_option(&self, names: &[&str]) -> bool {
        !self.get_values(names).is_empty()
    }
}

//! The account tools, as far as making users and groups goes. They edit the machine's own files.

use super::{ROOT, World};
use crate::error::{Error, IoContext, Result};
use crate::machine::Owner;

pub const TOOLS: [&str; 3] = ["useradd", "usermod", "groupadd"];

/// The lines of /etc/passwd or /etc/group, in fields.
struct Table {
    path: &'static str,
    rows: Vec<Vec<String>>,
}

impl Table {
    fn read(world: &World, path: &'static str, width: usize) -> Self {
        let text = String::from_utf8_lossy(&world.tree.read(path).unwrap_or_default()).into_owned();
        let rows = text.lines().map(|line| line.split(':').map(Into::into).collect::<Vec<String>>());
        Self { path, rows: rows.filter(|fields| fields.len() == width).collect() }
    }

    fn save(&self, world: &World) -> Result<()> {
        let text: String = self.rows.iter().map(|fields| fields.join(":") + "\n").collect();
        world.tree.write(self.path, text.as_bytes(), 0o644, ROOT).cannot(format_args!("write {}", self.path))
    }

    fn find(&mut self, name: &str) -> Result<&mut Vec<String>> {
        let missing = format!("'{name}' does not exist in {}", self.path);
        self.rows.iter_mut().find(|fields| fields[0] == name || fields[2] == name).ok_or(Error::failed(missing))
    }

    /// Gives the new id. A system's are counted down from 999, and the others up from 1000.
    fn add(&mut self, name: &str, system: bool, rest: &[&str]) -> Result<String> {
        if self.find(name).is_ok() {
            return Err(Error::failed(format!("'{name}' already exists")));
        }
        let ids = (0..).map(|count: i64| if system { 999 - count } else { 1000 + count }.to_string());
        let id = ids.into_iter().find(|id| self.rows.iter().all(|fields| fields[2] != *id)).unwrap_or_default();
        self.rows.push([name, "x", &id].iter().chain(rest).map(|field| (*field).into()).collect());
        Ok(id)
    }
}

fn tables(world: &World) -> (Table, Table) {
    (Table::read(world, "/etc/passwd", 7), Table::read(world, "/etc/group", 4))
}

pub fn furnish(world: &World) -> Result<()> {
    let passwd = "root:x:0:0::/root:/bin/sh\nnobody:x:65534:65534::/nonexistent:/sbin/nologin\n";
    let files = [("/etc/passwd", passwd), ("/etc/group", "root:x:0:\nnogroup:x:65534:\n")];
    files
        .iter()
        .try_for_each(|(path, text)| world.tree.write(path, text.as_bytes(), 0o644, ROOT))
        .cannot("make the accounts")?;
    world.script.users.iter().try_for_each(|name| run(world, &["useradd", "--create-home", name].map(Into::into)))
}

/// `USER` or `USER:GROUP`.
pub fn owner(world: &World, text: &str) -> Result<Owner> {
    let (mut users, mut groups) = tables(world);
    let (user, group) = text.split_once(':').map_or((text, None), |(user, group)| (user, Some(group)));
    let user = users.find(user)?;
    let gid = group.map_or(Ok(user[3].clone()), |group| groups.find(group).map(|fields| fields[2].clone()))?;
    Ok(Owner { uid: user[2].parse().map_err(Error::failed)?, gid: gid.parse().map_err(Error::failed)? })
}

/// Only a test case that provides /etc/shadow has entries to update.
fn set_password(world: &World, name: &str, password: &str) -> Result<()> {
    let mut shadow = Table::read(world, "/etc/shadow", 9);
    let Ok(entry) = shadow.find(name) else { return Ok(()) };
    entry[1] = password.into();
    shadow.save(world)
}

/// Knows the options with which the `users` step makes and changes accounts. For any other, a case scripts the command.
pub fn run(world: &World, argv: &[String]) -> Result<()> {
    const WITH_VALUE: [&str; 5] = ["--home", "--shell", "--groups", "--gid", "--password"];
    const FLAGS: [&str; 5] = ["--system", "--create-home", "--no-create-home", "--user-group", "--append"];
    let [tool, options @ .., name] = argv else { return world.unscripted(argv.join(" ")) };
    if options.iter().any(|word| word.starts_with('-') && !WITH_VALUE.contains(&&**word) && !FLAGS.contains(&&**word)) {
        return world.unscripted(argv.join(" "));
    }
    let has = |flag: &str| options.iter().any(|word| word == flag);
    let value = |option: &str| options.iter().skip_while(|word| *word != option).nth(1).map(String::as_str);
    let (mut users, mut groups) = tables(world);
    if tool == "groupadd" {
        return groups.add(name, has("--system"), &[""]).and_then(|_| groups.save(world));
    }
    if tool == "useradd" {
        let gid = match value("--gid") {
            Some(group) => groups.find(group)?[2].clone(),
            None => groups.add(name, has("--system"), &[""])?,
        };
        users.add(name, has("--system"), &[&gid, "", &format!("/home/{name}"), "/bin/sh"])?;
    }
    let user = users.find(name)?;
    for (option, field) in [("--home", 5), ("--shell", 6)] {
        user[field] = value(option).unwrap_or(&user[field]).into();
    }
    let home = user[5].clone();
    for group in value("--groups").into_iter().flat_map(|names| names.split(',')) {
        let members = &mut groups.find(group)?[3];
        *members = members
            .split(',')
            .filter(|member| !member.is_empty() && member != name)
            .chain([&**name])
            .collect::<Vec<_>>()
            .join(",");
    }
    users.save(world).and(groups.save(world))?;
    if let Some(password) = value("--password") {
        set_password(world, name, password)?;
    }
    if has("--create-home") {
        world.tree.directory(&home).cannot(format_args!("make {home}"))?.set(0o755, owner(world, name)?);
    }
    Ok(())
}

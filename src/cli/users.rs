//! `leveret users`.

use std::io::IsTerminal;

use anyhow::{Context, Result, ensure};
use clap::builder::NonEmptyStringValueParser;
use serde_json::{Value, json};

use super::api::{Api, ApiOptions, Failure};
use super::table::{items, table, table_of, text};

#[derive(clap::Args)]
pub struct Options {
    #[command(subcommand)]
    action: Option<Action>,
    #[command(flatten)]
    api: ApiOptions,
}

#[derive(clap::Args)]
struct User {
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    name: String,
}

#[derive(clap::Args)]
struct InVhost {
    #[command(flatten)]
    user: User,
    /// The virtual host
    #[arg(long, default_value = "/", value_parser = NonEmptyStringValueParser::new())]
    vhost: String,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List the users, which is also what no subcommand does
    List,
    /// Add a user, with a password from the terminal or from standard input
    Add {
        #[command(flatten)]
        user: User,
        /// Such as administrator, monitoring, policymaker or management
        #[arg(long, value_name = "A,B", value_delimiter = ',')]
        tags: Vec<String>,
        /// The user logs in by certificate only
        #[arg(long)]
        no_password: bool,
    },
    /// Change a user's password
    Password(User),
    /// Replace a user's tags
    Tags {
        #[command(flatten)]
        user: User,
        #[arg(value_delimiter = ',')]
        tags: Vec<String>,
    },
    /// Delete a user, and close its connections
    Delete(User),
    /// List a user's permissions
    Permissions(User),
    /// Let a user into a vhost. Each right is a regular expression for names
    Grant {
        #[command(flatten)]
        grant: InVhost,
        #[arg(long, default_value = ".*")]
        configure: String,
        #[arg(long, default_value = ".*")]
        write: String,
        #[arg(long, default_value = ".*")]
        read: String,
    },
    /// Take away a user's permission for a vhost
    Revoke(InVhost),
}

/// Never an argument, which other users of the machine and the shell's history would see.
fn read_password() -> Result<String> {
    let password = if std::io::stdin().is_terminal() {
        let (password, again) = (rpassword::prompt_password("Password: ")?, rpassword::prompt_password("Again: ")?);
        ensure!(password == again, "the two passwords differ");
        password
    } else {
        std::io::stdin().lines().next().transpose().context("cannot read the password")?.unwrap_or_default()
    };
    ensure!(!password.is_empty(), "the password is empty: type it, or pipe it to standard input");
    Ok(password)
}

fn list(api: &Api) -> Result<(String, Value)> {
    let users = api.get_with(&["users"], "columns=name,tags,limits")?;
    let row = |user: &Value| {
        let tags: Vec<_> = items(&user["tags"]).map(text).collect();
        let limits = user["limits"].as_object().into_iter().flatten().map(|(name, limit)| format!("{name}={limit}"));
        vec![text(&user["name"]), tags.join(","), limits.collect::<Vec<_>>().join(",")]
    };
    Ok((table(items(&users).map(row), &["NAME", "TAGS", "LIMITS"]), users))
}

fn perform(api: &Api, action: &Action) -> Result<(String, Value)> {
    let done = |name: &str, what: &str| Ok((format!("{what} user {name:?}"), json!({ "name": name })));
    match action {
        Action::List => list(api),
        Action::Add { user: User { name }, tags, no_password } => {
            match api.get(&["users", name]) {
                Err(error) if matches!(error.downcast_ref(), Some(Failure::NotFound(_))) => {}
                found => ensure!(found?.is_null(), "it exists already"),
            }
            let password = (!no_password).then(read_password).transpose()?;
            api.put(&["users", name], &json!({ "password": password, "tags": tags }))?;
            done(name, "added")
        }
        Action::Password(User { name }) => {
            let tags = api.get(&["users", name])?["tags"].take();
            api.put(&["users", name], &json!({ "password": read_password()?, "tags": tags }))?;
            done(name, "changed the password of")
        }
        Action::Tags { user: User { name }, tags } => {
            let mut user = api.get(&["users", name])?;
            user.as_object_mut().context("the answer is not a user")?.insert("tags".into(), json!(tags));
            api.put(&["users", name], &user)?;
            done(name, "changed the tags of")
        }
        Action::Delete(User { name }) => api.delete(&["users", name]).and_then(|()| done(name, "deleted")),
        Action::Permissions(User { name }) => {
            let all = api.get(&["users", name, "permissions"])?;
            let columns = [("VHOST", "/vhost"), ("CONFIGURE", "/configure"), ("WRITE", "/write"), ("READ", "/read")];
            Ok((table_of(items(&all), &columns), all))
        }
        Action::Grant { grant: InVhost { user: User { name }, vhost }, configure, write, read } => {
            api.put(&["permissions", vhost, name], &json!({ "configure": configure, "write": write, "read": read }))?;
            done(name, &format!("granted vhost {vhost:?} to"))
        }
        Action::Revoke(InVhost { user: User { name }, vhost }) => {
            api.delete(&["permissions", vhost, name])?;
            done(name, &format!("took vhost {vhost:?} from"))
        }
    }
}

pub fn run(options: Options) -> Result<()> {
    let action = options.action.as_ref().unwrap_or(&Action::List);
    let failed = || match action {
        Action::List => "cannot list the users".into(),
        Action::Add { user, .. } => format!("cannot add user {:?}", user.name),
        Action::Permissions(user) => format!("cannot list the permissions of user {:?}", user.name),
        Action::Delete(user) => format!("cannot delete user {:?}", user.name),
        Action::Password(user) | Action::Tags { user, .. } => format!("cannot change user {:?}", user.name),
        Action::Grant { grant, .. } | Action::Revoke(grant) => {
            format!("cannot change the permission of user {:?} in vhost {:?}", grant.user.name, grant.vhost)
        }
    };
    let (text, json) = perform(&Api::new(&options.api)?, action).with_context(failed)?;
    options.api.report(&text, &json)
}

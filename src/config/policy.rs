//! The operator's policy for a tool: `[tools.NAME]`.

use std::path::Path;

use globset::{GlobBuilder, GlobMatcher};
use serde::Deserialize;

/// From the most generous to the strictest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Permission {
    Allow,
    Ask,
    Deny,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ToolPolicy {
    main: Option<Permission>,
    helpers: Option<Permission>,
    rules: Vec<Rule>,
}

/// What a call acts on.
#[derive(Clone, Copy)]
pub enum Subject<'a> {
    /// Relative to the workspace.
    Path(&'a Path),
    Host(&'a str),
}

#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "WrittenRule")]
struct Rule {
    /// `None` matches every call.
    pattern: Option<Pattern>,
    /// It can make what came before stricter, but not more generous.
    only_tightens: bool,
    main: Option<Permission>,
    helpers: Option<Permission>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct WrittenRule {
    path: Option<String>,
    host: Option<String>,
    main: Option<Permission>,
    helpers: Option<Permission>,
}

#[derive(Clone, Debug)]
enum Pattern {
    Path { exact: GlobMatcher, any_case: GlobMatcher },
    Host(GlobMatcher),
}

/// All that the config says of one tool. Later rules win.
#[derive(Clone, Debug)]
pub struct Policy {
    default: Permission,
    rules: Vec<Rule>,
}

impl std::fmt::Display for Subject<'_> {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Path(path) => path.display().fmt(formatter),
            Self::Host(host) => host.fmt(formatter),
        }
    }
}

impl ToolPolicy {
    pub fn has_path_rules(&self) -> bool {
        self.rules.iter().any(|rule| matches!(rule.pattern, Some(Pattern::Path { .. })))
    }

    pub fn has_host_rules(&self) -> bool {
        self.rules.iter().any(|rule| matches!(rule.pattern, Some(Pattern::Host(_))))
    }
}

impl Policy {
    /// `tables` go from the general to the particular.
    pub fn new(default: Permission, tables: &[&ToolPolicy]) -> Self {
        let whole = |table: &ToolPolicy, only_tightens: bool| Rule {
            pattern: None,
            only_tightens,
            main: table.main,
            helpers: table.helpers,
        };
        let mut rules: Vec<_> = tables.iter().map(|table| whole(table, false)).collect();
        for (index, table) in tables.iter().enumerate() {
            // A general table's patterns must not open what a particular one closes.
            rules.extend((index > 0).then(|| whole(table, true)));
            rules.extend_from_slice(&table.rules);
        }
        Self { default, rules }
    }

    pub fn has_patterns(&self) -> bool {
        self.rules.iter().any(|rule| rule.pattern.is_some())
    }

    pub fn decide(&self, is_helper: bool, subject: Option<Subject<'_>>) -> Permission {
        // Some file systems ignore case, so a path gets the stricter of both readings.
        let reading = |any_case: bool| {
            self.fold(is_helper, |pattern| subject.is_some_and(|it| pattern.matches(it, any_case)))
        };
        reading(false).max(reading(true))
    }

    /// Whether every call would be denied, so that the tool is not worth offering.
    pub fn denies_all(&self, is_helper: bool) -> bool {
        let mut patterns = self.rules.iter().filter_map(|rule| rule.pattern.as_ref());
        self.fold(is_helper, |_| false) == Permission::Deny
            && patterns.all(|only| {
                self.fold(is_helper, |pattern| std::ptr::eq(pattern, only)) == Permission::Deny
            })
    }

    fn fold(&self, is_helper: bool, matches: impl Fn(&Pattern) -> bool) -> Permission {
        let (mut main, mut helpers, mut floor) = (self.default, self.default, Permission::Allow);
        for rule in self.rules.iter().filter(|rule| rule.pattern.as_ref().is_none_or(&matches)) {
            let apply = |before: Permission, now: Option<Permission>| {
                now.filter(|now| !rule.only_tightens || *now > before).unwrap_or(before)
            };
            (main, helpers) = (apply(main, rule.main), apply(helpers, rule.helpers));
            // A rule that names only the main agent binds helpers too, or delegating would evade it.
            floor = apply(floor, rule.helpers.or(rule.main));
        }
        if is_helper { helpers.max(floor) } else { main }
    }
}

impl Pattern {
    fn matches(&self, subject: Subject<'_>, ignore_case: bool) -> bool {
        match (self, subject) {
            (Self::Path { exact, any_case }, Subject::Path(path)) => {
                let glob = if ignore_case { any_case } else { exact };
                let mut folders = path.ancestors().filter(|path| !path.is_empty());
                folders.any(|path| glob.is_match(path))
            }
            (Self::Host(glob), Subject::Host(host)) => glob.is_match(host.trim_end_matches('.')),
            _ => false,
        }
    }
}

impl TryFrom<WrittenRule> for Rule {
    type Error = String;

    fn try_from(WrittenRule { path, host, main, helpers }: WrittenRule) -> Result<Self, String> {
        let compile = |text: &str, any_case: bool| {
            let glob =
                GlobBuilder::new(text).literal_separator(true).case_insensitive(any_case).build();
            glob.map(|glob| glob.compile_matcher()).map_err(|error| error.to_string())
        };
        let pattern = match (path, host) {
            (Some(written), None) => {
                // A pattern covers all that lies under what it matches, so `a/**` says no more than `a`.
                let path =
                    written.trim_start_matches("./").trim_end_matches("/**").trim_end_matches('/');
                if path.starts_with(['/', '~'])
                    || path.split('/').any(|part| ["", ".", ".."].contains(&part))
                {
                    return Err(format!(
                        "the path {written:?} must be relative to the workspace, such as \"notes/**\""
                    ));
                }
                Pattern::Path { exact: compile(path, false)?, any_case: compile(path, true)? }
            }
            (None, Some(host)) if host.contains(['/', ':', '@']) || !host.is_ascii() => {
                return Err(format!(
                    "the host {host:?} must be a name alone, in ASCII and without a port, such as \"*.example.com\""
                ));
            }
            (None, Some(host)) => Pattern::Host(compile(host.trim_end_matches('.'), true)?),
            _ => return Err("a rule needs either path or host".into()),
        };
        match main.or(helpers) {
            Some(_) => Ok(Self { pattern: Some(pattern), only_tightens: false, main, helpers }),
            None => Err("a rule needs main or helpers".into()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{Permission::*, *};

    /// The permissions of the main agent and of helpers.
    fn decide(default: Permission, table: &str, subject: Subject) -> (Permission, Permission) {
        let policy = Policy::new(default, &[&toml::from_str(table).unwrap()]);
        (policy.decide(false, Some(subject)), policy.decide(true, Some(subject)))
    }

    #[test]
    fn helpers_are_bound_by_the_main_agents_rule_unless_they_have_their_own() {
        let file = Subject::Path("docs/a/b.md".as_ref());
        for (default, table, expected) in [
            (Allow, "main = 'deny'", (Deny, Deny)),
            (Ask, "main = 'allow'", (Allow, Ask)),
            (Ask, "main = 'deny'\nhelpers = 'allow'", (Deny, Allow)),
            (Allow, "main = 'deny'\nrules = [{path = 'docs/', main = 'allow'}]", (Allow, Allow)),
            (Ask, "helpers = 'allow'\nrules = [{path = '**/*.md', main = 'deny'}]", (Deny, Deny)),
            (Ask, "rules = [{path = '*.md', main = 'allow'}]", (Ask, Ask)),
            (Ask, "rules = [{path = 'DOCS/**', main = 'allow', helpers = 'deny'}]", (Ask, Deny)),
        ] {
            assert_eq!(decide(default, table, file), expected, "{table}");
        }
    }

    #[test]
    fn a_general_tables_patterns_never_loosen_a_particular_table() {
        let general = "rules = [{path = 'notes', main = 'allow', helpers = 'allow'}, {path = 'locked', main = 'deny'}]";
        for (particular, path, expected) in [
            ("main = 'deny'", "notes/a", (Deny, Deny)),
            ("helpers = 'ask'", "notes/a", (Allow, Ask)),
            ("main = 'allow'\nhelpers = 'allow'", "locked/a", (Deny, Deny)),
            (
                "main = 'deny'\nrules = [{path = 'notes/a', main = 'allow'}]",
                "notes/a",
                (Allow, Allow),
            ),
        ] {
            let tables: [ToolPolicy; 2] =
                [general, particular].map(|it| toml::from_str(it).unwrap());
            let policy = Policy::new(Ask, &tables.each_ref());
            let decide = |is_helper| policy.decide(is_helper, Some(Subject::Path(path.as_ref())));
            assert_eq!((decide(false), decide(true)), expected, "{particular}");
        }
    }

    #[test]
    fn a_host_pattern_matches_whole_names() {
        let table = "rules = [{host = '*.example.com', main = 'allow'}, {host = 'no.example.com', main = 'deny'}]";
        for (host, expected) in [
            ("a.b.Example.com", Allow),
            ("no.example.com.", Deny),
            ("example.com", Ask),
            ("a.example.com.other.test", Ask),
        ] {
            assert_eq!(decide(Ask, table, Subject::Host(host)).0, expected, "{host}");
        }
    }
}

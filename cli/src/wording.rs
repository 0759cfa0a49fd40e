//! How the command line spells the options and commands that the libraries' messages recommend.

use deltasplit_common::terms::{self, Term, TermKind};

pub fn on_command_line(term: Term, argument: &str) -> String {
    let Term { kind, name, value } = term;
    let words = |words: &[&str]| words.iter().filter(|word| !word.is_empty()).copied().collect::<Vec<_>>().join(" ");
    match (term, kind) {
        (terms::COUNT_SPLITS, _) => "`read-split --count`".to_owned(),
        (terms::EXPORT, _) => "`deltasplit scan --output FOLDER/`".to_owned(),
        (terms::SCAN_CHANGES, _) => "`scan --changes`".to_owned(),
        (terms::SET_STATE, _) => format!("`deltasplit state set LOCATION --version {argument}`"),
        (_, TermKind::Command) => format!("`{}`", words(&["deltasplit", name, argument])),
        (_, TermKind::Variable) => format!("DELTASPLIT_{}", name.to_uppercase()),
        (_, TermKind::Option) => words(&[&format!("--{}", name.replace('_', "-")), value.unwrap_or(argument)]),
    }
}

#[cfg(test)]
mod tests {
    use clap::{Command, CommandFactory};

    use super::*;
    use crate::args::Cli;

    fn with_subcommands(command: &Command) -> Vec<&Command> {
        command.get_subcommands().flat_map(with_subcommands).chain([command]).collect()
    }

    #[test]
    fn every_term_is_a_real_flag_variable_or_command() {
        let cli = Cli::command();
        let commands = with_subcommands(&cli);
        let arguments = || commands.iter().flat_map(|command| command.get_arguments());
        for term in terms::ALL {
            let text = on_command_line(*term, "");
            let mut words = text.trim_matches('`').trim_start_matches("deltasplit ").split(' ');
            let is_real = match term.kind {
                TermKind::Option => {
                    let flag = words.next().and_then(|flag| flag.strip_prefix("--"));
                    arguments().any(|argument| argument.get_long() == flag)
                }
                TermKind::Variable => arguments().any(|argument| argument.get_env() == Some(text.as_ref())),
                TermKind::Command => {
                    let mut names = words.take_while(|word| word.starts_with(|c: char| c.is_ascii_lowercase()));
                    names.try_fold(&cli, |command, name| command.find_subcommand(name)).is_some()
                }
            };
            assert!(is_real, "{text}");
        }
    }
}

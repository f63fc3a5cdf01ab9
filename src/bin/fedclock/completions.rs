//! The `completions` command.

use crate::cli::Cli;
use clap::CommandFactory;
use clap_complete::Shell;
use fedclock_base::Result;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  source <(fedclock completions bash)")]
pub(crate) struct Args {
    /// The shell that will read the script
    shell: Shell,
}

pub(crate) fn execute(args: &Args) -> Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut Cli::command(), "fedclock", &mut script);
    crate::print(String::from_utf8_lossy(&script).trim_end())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_help_page_has_an_example_that_parses() {
        let mut pages: Vec<_> = Cli::command().get_subcommands().map(|page| (String::new(), page.clone())).collect();
        pages.retain(|(_, page)| !page.is_hide_set());
        while let Some((parents, page)) = pages.pop() {
            let name = format!("{parents}{} ", page.get_name());
            let help = page.get_after_help().map(ToString::to_string).unwrap_or_default();
            let commands = help
                .lines()
                .filter(|line| line.starts_with("  "))
                .flat_map(|line| line.split(['&', '|', '>', '(', ')', '#']));
            let examples: Vec<_> =
                commands.filter_map(|command| Some(&command[command.find("fedclock ")?..])).collect();
            assert!(examples.iter().any(|line| format!("{line} ").starts_with(&format!("fedclock {name}"))), "{name}");
            for line in examples {
                Cli::command()
                    .try_get_matches_from(shlex::split(line).unwrap())
                    .unwrap_or_else(|error| panic!("{line}: {error}"));
            }
            pages.extend(page.get_subcommands().map(|child| (name.clone(), child.clone())));
        }
    }
}

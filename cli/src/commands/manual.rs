//! `cleat completions` and `cleat man`, both made from the definition of the command line.

use std::io::{self, Write};

use clap::{Command, ValueEnum};
use clap_mangen::Man;
use cleat_cni::Result;

use crate::output::print;

#[derive(Clone, Copy, ValueEnum)]
pub enum Shell {
    Bash,
    Zsh,
    Fish,
}

pub fn completions(shell: Shell, mut command: Command) -> Result<()> {
    let generator: &dyn clap_complete::Generator = match shell {
        Shell::Bash => &clap_complete::shells::Bash,
        Shell::Zsh => &clap_complete::shells::Zsh,
        Shell::Fish => &clap_complete::shells::Fish,
    };
    let mut script = Vec::new();
    command.set_bin_name("cleat");
    command.build();
    generator.try_generate(&command, &mut script)?;
    print(&script);
    Ok(())
}

/// One page, with a section for each command.
pub fn man(command: Command) -> Result<()> {
    let (mut command, mut page) = (command.disable_help_subcommand(true), Vec::new());
    command.build();
    let top = Man::new(command.clone());
    top.render_title(&mut page)?;
    top.render_name_section(&mut page)?;
    top.render_synopsis_section(&mut page)?;
    top.render_description_section(&mut page)?;
    examples(&command, &mut page)?;
    for subcommand in command.get_subcommands() {
        let (section, mut parts) = (Man::new(subcommand.clone()), Vec::new());
        section.render_synopsis_section(&mut parts)?;
        section.render_description_section(&mut parts)?;
        section.render_options_section(&mut parts)?;
        writeln!(
            page,
            ".SH \"CLEAT {}\"",
            subcommand.get_name().to_uppercase()
        )?;
        for line in String::from_utf8_lossy(&parts).lines() {
            writeln!(
                page,
                "{}",
                if line.starts_with(".SH") { ".PP" } else { line }
            )?;
        }
        examples(subcommand, &mut page)?;
    }
    print(&page);
    Ok(())
}

fn examples(command: &Command, page: &mut Vec<u8>) -> io::Result<()> {
    let Some(examples) = command.get_after_help() else {
        return Ok(());
    };
    writeln!(
        page,
        ".PP\n.nf\n{}\n.fi",
        examples
            .to_string()
            .replace('\\', "\\e")
            .replace('-', "\\-")
    )
}

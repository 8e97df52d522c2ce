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
    let mut command = command.disable_help_subcommand(true);
    command.build();
    let mut page = Vec::new();
    let top = Man::new(command.clone());
    top.render_title(&mut page)?;
    top.render_name_section(&mut page)?;
    top.render_synopsis_section(&mut page)?;
    top.render_description_section(&mut page)?;
    write_examples(&command, &mut page)?;
    for subcommand in command.get_subcommands() {
        write_section(subcommand, &mut page)?;
    }
    print(&page);
    Ok(())
}

fn write_section(command: &Command, page: &mut Vec<u8>) -> io::Result<()> {
    let manual = Man::new(command.clone());
    let mut parts = Vec::new();
    manual.render_synopsis_section(&mut parts)?;
    manual.render_description_section(&mut parts)?;
    manual.render_options_section(&mut parts)?;

    writeln!(page, ".SH \"CLEAT {}\"", command.get_name().to_uppercase())?;
    for line in String::from_utf8_lossy(&parts).lines() {
        // The parts share one section, so each one's heading becomes a paragraph break.
        if line.starts_with(".SH") {
            writeln!(page, ".PP")?;
        } else {
            writeln!(page, "{line}")?;
        }
    }
    write_examples(command, page)
}

fn write_examples(command: &Command, page: &mut Vec<u8>) -> io::Result<()> {
    let Some(examples) = command.get_after_help() else {
        return Ok(());
    };
    let escaped = examples
        .to_string()
        .replace('\\', "\\e")
        .replace('-', "\\-");
    // Between .nf and .fi, roff keeps the lines as they are.
    writeln!(page, ".PP\n.nf\n{escaped}\n.fi")
}

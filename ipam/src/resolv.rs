//! Reading DNS settings from a resolv.conf file.

use std::path::Path;

use cleat_cni::{Dns, Error, Result, text};

/// The config key that names the file.
const KEY: &str = "ipam.resolvConf";

pub fn read(path: &Path) -> Result<Dns> {
    let contents = text::read_file(path).map_err(|error| error.within(KEY))?;
    let Some(contents) = contents else {
        let path = path.display();
        let problem = format!("{path} does not exist; create it, or remove the key");
        return Err(Error::config(KEY, problem));
    };
    Ok(parse(&contents))
}

pub fn parse(contents: &str) -> Dns {
    let mut dns = Dns::default();
    for (_number, line) in text::lines(contents) {
        let words = words_before_comment(line);
        let [keyword, values @ ..] = words.as_slice() else {
            continue;
        };
        let Some(first_value) = values.first() else {
            continue;
        };
        match keyword.to_ascii_lowercase().as_str() {
            "nameserver" => dns.nameservers.push(first_value.clone()),
            "domain" => dns.domain = first_value.clone(),
            "search" => dns.search.extend_from_slice(values),
            "options" => dns.options.extend_from_slice(values),
            _ => {}
        }
    }
    dns
}

fn words_before_comment(line: &str) -> Vec<String> {
    line.split_whitespace()
        .take_while(|word| !word.starts_with(['#', ';']))
        .map(String::from)
        .collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn comments_and_line_ends_are_not_values() {
        let dns = super::parse(
            "# nameserver 1.1.1.1\r\n\r\n nameserver\t10.0.0.1 \r\nsearch a b # c\r\ndomain\r\n",
        );
        assert_eq!(dns.nameservers, ["10.0.0.1"]);
        assert_eq!(dns.search, ["a", "b"]);
    }
}

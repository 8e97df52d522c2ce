//! resolv.conf.

use std::path::Path;

use cleat_cni::{Dns, Error, Result, text};

pub fn read(path: &Path) -> Result<Dns> {
    let key = "ipam.resolvConf";
    let contents = text::read_file(path).map_err(|error| error.within(key))?;
    let missing = || {
        Error::config(
            key,
            format!(
                "{} does not exist; create it, or remove the key",
                path.display()
            ),
        )
    };
    Ok(parse(&contents.ok_or_else(missing)?))
}

pub fn parse(contents: &str) -> Dns {
    let mut dns = Dns::default();
    for (_, line) in text::lines(contents) {
        let mut words = line
            .split_whitespace()
            .take_while(|word| !word.starts_with(['#', ';']))
            .map(String::from);
        match words
            .next()
            .unwrap_or_default()
            .to_ascii_lowercase()
            .as_str()
        {
            "nameserver" => dns.nameservers.extend(words.next()),
            "domain" => dns.domain = words.next().unwrap_or(dns.domain),
            "search" => dns.search.extend(words),
            "options" => dns.options.extend(words),
            _ => {}
        }
    }
    dns
}

#[cfg(test)]
mod tests {
    #[test]
    fn comments_and_line_ends_are_not_values() {
        let dns = super::parse(
            "# nameserver 1.1.1.1\r\n\r\n nameserver\t10.0.0.1 \r\nsearch a b # c\r\ndomain\r\n",
        );
        assert_eq!(
            (dns.nameservers, dns.search),
            (vec!["10.0.0.1".into()], vec!["a".into(), "b".into()])
        );
    }
}

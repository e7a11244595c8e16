//! Keeping `web_fetch` on the public internet. A name is judged by the addresses that the
//! connection is then made to, so it cannot resolve one way for the check and another for the call.

use std::{
    net::{IpAddr, Ipv4Addr},
    sync::{Arc, LazyLock},
};

use ipnet::IpNet;
use reqwest::dns::{Addrs, Name, Resolve, Resolving};

use crate::config::Private;

/// The IANA special-purpose ranges that are not reachable on the internet, and multicast.
static SPECIAL: LazyLock<Vec<IpNet>> = LazyLock::new(|| {
    let ranges = "0.0.0.0/8 10.0.0.0/8 100.64.0.0/10 127.0.0.0/8 169.254.0.0/16 172.16.0.0/12 \
                  192.0.0.0/24 192.0.2.0/24 192.168.0.0/16 198.18.0.0/15 198.51.100.0/24 \
                  203.0.113.0/24 224.0.0.0/3 \
                  ::/3 2001::/23 2001:db8::/32 2002::/16 3fff::/20 4000::/2 8000::/1";
    ranges.split(' ').map(|range| range.parse().expect("it is a range")).collect()
});

#[derive(Clone)]
pub struct Guard(pub Arc<[Private]>);

#[derive(Debug, thiserror::Error)]
#[error("{0} is not on the public internet. The user can add it to web.allow_private")]
pub struct NotPublic(String);

impl Guard {
    /// `host` is the name that led to `address`, or the address as it was written.
    pub fn check(&self, host: &str, address: IpAddr) -> Result<(), NotPublic> {
        let address = unwrapped(address);
        let covers = |private: &Private| match private {
            Private::Name(name) => name == host.trim_end_matches('.'),
            Private::Range(range) => range.contains(&address),
        };
        let is_public = !SPECIAL.iter().any(|range| range.contains(&address));
        (is_public || self.0.iter().any(covers)).ok_or_else(|| NotPublic(host.into()))
    }
}

impl Resolve for Guard {
    fn resolve(&self, name: Name) -> Resolving {
        let guard = self.clone();
        Box::pin(async move {
            let mut found: Vec<_> = tokio::net::lookup_host((name.as_str(), 0)).await?.collect();
            found.retain(|socket| guard.check(name.as_str(), socket.ip()).is_ok());
            match found.is_empty() {
                true => Err(NotPublic(name.as_str().into()).into()),
                false => Ok(Box::new(found.into_iter()) as Addrs),
            }
        })
    }
}

/// The IPv4 address that an IPv6 one stands for, by mapping or through NAT64.
fn unwrapped(address: IpAddr) -> IpAddr {
    match address {
        IpAddr::V6(v6) if v6.segments()[..6] == [0x64, 0xff9b, 0, 0, 0, 0] => {
            Ipv4Addr::from_bits(v6.to_bits() as u32).into()
        }
        _ => address.to_canonical(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn passes(allowed: &[&str], host: &str, address: &str) -> bool {
        let allowed = allowed.iter().map(|text| text.to_string().try_into().unwrap());
        Guard(allowed.collect()).check(host, address.parse().unwrap()).is_ok()
    }

    #[test]
    fn only_public_addresses_pass_by_default() {
        let private = "127.0.0.1 127.9.9.9 0.0.0.0 10.1.2.3 172.31.0.1 192.168.1.1 169.254.169.254 \
                       100.100.100.200 224.0.0.1 255.255.255.255 ::1 :: fe80::1 fd00:ec2::254 ff02::1 \
                       ::ffff:127.0.0.1 ::10.0.0.1 64:ff9b::a9fe:a9fe 2002:7f00:1::";
        private.split(' ').for_each(|address| assert!(!passes(&[], "a", address), "{address}"));
        let public = "1.1.1.1 172.32.0.1 223.5.5.5 2606:4700::1111 ::ffff:8.8.8.8 64:ff9b::808:808";
        public.split(' ').for_each(|address| assert!(passes(&[], "a", address), "{address}"));
    }

    #[test]
    fn the_operator_opens_a_name_an_address_or_a_range_and_no_more() {
        let allowed = ["Wiki.example", "10.1.0.0/16", "::1"];
        assert!(passes(&allowed, "wiki.example.", "192.168.0.5"));
        assert!(passes(&allowed, "a", "::ffff:10.1.2.3") && passes(&allowed, "a", "::1"));
        assert!(!passes(&allowed, "a.wiki.example", "192.168.0.5"));
        assert!(!passes(&allowed, "a", "10.2.0.1") && !passes(&allowed, "a", "127.0.0.1"));
    }
}

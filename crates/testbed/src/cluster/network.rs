//! The addresses of a cluster, which has one family.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

/// Where a cluster's node, pods and Services are.
#[derive(Clone, Copy)]
pub struct Network {
    /// The address at which pods reach servers on the node.
    pub node: IpAddr,
    /// The addresses of the node and its pods.
    pub pods: &'static str,
    pub(super) services: &'static str,
    pub(super) api_service: &'static str,
    pub(super) everywhere: &'static str,
}

impl Network {
    /// IPv4 alone.
    pub const V4: Self = Self {
        node: IpAddr::V4(Ipv4Addr::new(10, 42, 0, 1)),
        pods: "10.42.0.0/24",
        services: "10.43.0.0/24",
        api_service: "10.43.0.1",
        everywhere: "0.0.0.0/0",
    };
    /// IPv6 alone.
    pub const V6: Self = Self {
        node: IpAddr::V6(Ipv6Addr::new(0xfd00, 0x42, 0, 0, 0, 0, 0, 1)),
        pods: "fd00:42::/64",
        services: "fd00:43::/112",
        api_service: "fd00:43::1",
        everywhere: "::/0",
    };
}

//! Asks Linux which user owns the other end of a TCP connection on this machine.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::net::{IpAddr, SocketAddr};
use std::os::fd::AsRawFd;

use nix::sys::socket::{self, AddressFamily, MsgFlags, SockFlag, SockProtocol, SockType};

/// From linux/sock_diag.h and linux/netlink.h.
const SOCK_DIAG_BY_FAMILY: u16 = 20;
const NLM_F_REQUEST: u16 = 1;
const REQUEST_BYTES: u32 = 72;
/// Byte offsets of fields in the kernel's answer, which is a `nlmsghdr` and an `inet_diag_msg`.
const KIND_AT: usize = 4;
const REMOTE_PORT_AT: usize = 22;
const USER_AT: usize = 80;
const INODE_AT: usize = 84;

/// A socket in the kernel's tables.
#[derive(Debug, PartialEq, Eq)]
struct Entry {
    user: u32,
    inode: u64,
}

/// Whether this process's user owns the socket at `peer` that is connected to `local`.
pub(super) fn is_own(peer: SocketAddr, local: SocketAddr) -> bool {
    let (peer, local) = (canonical(peer), canonical(local));
    // The tables in /proc are slow to read, so they are only a fallback for kernels and sandboxes
    // without sock_diag.
    let entry = ask_kernel(peer, local)
        .ok()
        .or_else(|| search_tables(peer, local));
    // A socket that was closed has no inode, and is listed as root's whoever made it.
    entry.is_some_and(|entry| entry.inode != 0 && entry.user == nix::unistd::geteuid().as_raw())
}

fn canonical(address: SocketAddr) -> SocketAddr {
    SocketAddr::new(address.ip().to_canonical(), address.port())
}

fn ask_kernel(peer: SocketAddr, local: SocketAddr) -> io::Result<Entry> {
    let netlink = socket::socket(
        AddressFamily::Netlink,
        SockType::Datagram,
        SockFlag::SOCK_CLOEXEC,
        SockProtocol::NetlinkSockDiag,
    )?;
    socket::send(
        netlink.as_raw_fd(),
        &question(peer, local),
        MsgFlags::empty(),
    )?;
    let mut answer = [0; 512];
    // The kernel answers before `send` returns.
    let length = socket::recv(netlink.as_raw_fd(), &mut answer, MsgFlags::MSG_DONTWAIT)?;
    // Without such a connection, the kernel describes a socket that listens at `peer`.
    let is_found = length >= INODE_AT + 4
        && answer[KIND_AT..].starts_with(&SOCK_DIAG_BY_FAMILY.to_ne_bytes())
        && answer[REMOTE_PORT_AT..].starts_with(&local.port().to_be_bytes());
    let number = |at: usize| u32::from_ne_bytes(std::array::from_fn(|byte| answer[at + byte]));
    let entry = Entry {
        user: number(USER_AT),
        inode: number(INODE_AT).into(),
    };
    is_found
        .then_some(entry)
        .ok_or(io::ErrorKind::NotFound.into())
}

/// A `nlmsghdr` and an `inet_diag_req_v2` that name one socket.
fn question(peer: SocketAddr, local: SocketAddr) -> Vec<u8> {
    let family = match peer {
        SocketAddr::V4(_) => AddressFamily::Inet,
        SocketAddr::V6(_) => AddressFamily::Inet6,
    };
    let padded = |address: SocketAddr| match address.ip() {
        IpAddr::V4(ip) => [&ip.octets()[..], &[0; 12]].concat(),
        IpAddr::V6(ip) => ip.octets().to_vec(),
    };
    let (sequence_and_sender, any_state, any_interface, no_cookie) =
        ([0; 8], [0xff; 4], [0; 4], [0xff; 8]);
    [
        &REQUEST_BYTES.to_ne_bytes()[..],
        &SOCK_DIAG_BY_FAMILY.to_ne_bytes(),
        &NLM_F_REQUEST.to_ne_bytes(),
        &sequence_and_sender,
        &[family as u8, SockProtocol::Tcp as u8, 0, 0],
        &any_state,
        &peer.port().to_be_bytes(),
        &local.port().to_be_bytes(),
        &padded(peer),
        &padded(local),
        &any_interface,
        &no_cookie,
    ]
    .concat()
}

fn search_tables(peer: SocketAddr, local: SocketAddr) -> Option<Entry> {
    let entry = |line: String| {
        let fields: Vec<_> = line.split_ascii_whitespace().collect();
        let [_, from, to, _, _, _, _, user, _, inode, ..] = fields[..] else {
            return None;
        };
        (listed_address(from)? == peer && listed_address(to)? == local).then_some(Entry {
            user: user.parse().ok()?,
            inode: inode.parse().ok()?,
        })
    };
    // An IPv6 socket can be connected to an IPv4 address.
    let tables = ["/proc/net/tcp", "/proc/net/tcp6"]
        .into_iter()
        .flat_map(File::open);
    let mut lines = tables.flat_map(|table| BufReader::new(table).lines().map_while(Result::ok));
    lines.find_map(entry)
}

/// Such as `0100007F:1B9E`: the address as 32-bit words in the machine's byte order, and the port.
fn listed_address(text: &str) -> Option<SocketAddr> {
    let (words, port) = text.split_once(':')?;
    let mut bytes = Vec::new();
    for at in (0..words.len()).step_by(8) {
        bytes.extend(
            u32::from_str_radix(words.get(at..at + 8)?, 16)
                .ok()?
                .to_ne_bytes(),
        );
    }
    let ip = match <[u8; 4]>::try_from(&bytes[..]) {
        Ok(octets) => IpAddr::from(octets),
        Err(_) => IpAddr::from(<[u8; 16]>::try_from(bytes).ok()?),
    };
    Some(SocketAddr::new(
        ip.to_canonical(),
        u16::from_str_radix(port, 16).ok()?,
    ))
}

#[cfg(test)]
mod tests {
    use std::net::{TcpListener, TcpStream};

    use super::*;

    #[test]
    fn a_connection_is_this_users_only_while_its_socket_is_open() {
        for (listen, connect) in [
            ("127.0.0.1:0", "127.0.0.1"),
            ("127.0.0.1:0", "::ffff:127.0.0.1"),
            ("[::1]:0", "::1"),
        ] {
            if connect.contains(':') && TcpListener::bind("[::1]:0").is_err() {
                continue;
            }
            let listener = TcpListener::bind(listen).unwrap();
            let local = listener.local_addr().unwrap();
            let client = TcpStream::connect((connect, local.port())).unwrap();
            let (_accepted, peer) = listener.accept().unwrap();
            assert!(is_own(peer, local), "{connect}");
            let listed = search_tables(peer, local).unwrap();
            match ask_kernel(peer, local) {
                Ok(entry) => assert_eq!(entry, listed),
                Err(error) => eprintln!("this kernel has no socket diagnostics: {error}"),
            }
            drop(client);
            assert!(!is_own(peer, local), "{connect}");
            assert!(!is_own(local, local), "a listener is no peer");
        }
    }
}

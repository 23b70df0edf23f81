//! The header of the PROXY protocol, versions 1 and 2.

use std::io;
use std::net::SocketAddr;

use ppp::{v1, v2};
use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;

/// From the specification, section 2.1.
const MAX_LINE_BYTES: usize = 107;

/// The client's address and the one that it connected to. A balancer's own connections have none.
pub type Addresses = Option<(SocketAddr, SocketAddr)>;

fn invalid(cause: impl std::fmt::Display) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, format!("a balancer in proxy_from sent no valid PROXY header: {cause}"))
}

macro_rules! addresses {
    ($pair:expr) => {
        Some((
            ($pair.source_address, $pair.source_port).into(),
            ($pair.destination_address, $pair.destination_port).into(),
        ))
    };
}

/// Reads the header and nothing after it. `None` if the connection begins in another way.
pub async fn read(stream: &mut TcpStream) -> io::Result<Option<Addresses>> {
    let mut first = [0];
    if stream.peek(&mut first).await? == 0 {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    match &first {
        b"P" => read_line(stream).await.map(Some),
        b"\r" => read_binary(stream).await.map(Some),
        _ => Ok(None),
    }
}

async fn read_line(stream: &mut TcpStream) -> io::Result<Addresses> {
    let (mut line, mut length) = ([0; MAX_LINE_BYTES], 0);
    while length < MAX_LINE_BYTES && !line[..length].ends_with(b"\n") {
        let seen = stream.peek(&mut line[length..]).await?.max(1);
        let own = line[length..][..seen].iter().position(|byte| *byte == b'\n').map_or(seen, |end| end + 1);
        length += stream.read_exact(&mut line[length..][..own]).await?;
    }
    // The parser slices its input by bytes.
    let text =
        str::from_utf8(&line[..length]).ok().filter(|text| text.is_ascii()).ok_or_else(|| invalid("not ASCII"))?;
    Ok(match v1::Header::try_from(text).map_err(invalid)?.addresses {
        v1::Addresses::Tcp4(pair) => addresses!(pair),
        v1::Addresses::Tcp6(pair) => addresses!(pair),
        v1::Addresses::Unknown => None,
    })
}

async fn read_binary(stream: &mut TcpStream) -> io::Result<Addresses> {
    let mut bytes = vec![0; 16];
    stream.read_exact(&mut bytes).await?;
    if !bytes.starts_with(v2::PROTOCOL_PREFIX) {
        return Err(invalid("wrong signature"));
    }
    bytes.resize(16 + usize::from(u16::from_be_bytes([bytes[14], bytes[15]])), 0);
    stream.read_exact(&mut bytes[16..]).await?;
    let header = v2::Header::try_from(&bytes[..]).map_err(invalid)?;
    Ok(match (header.command, header.addresses) {
        (v2::Command::Proxy, v2::Addresses::IPv4(pair)) => addresses!(pair),
        (v2::Command::Proxy, v2::Addresses::IPv6(pair)) => addresses!(pair),
        _ => None,
    })
}

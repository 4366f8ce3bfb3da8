//! From a host name to an authenticated session.

use std::{io, os::fd::AsRawFd, time::Duration};

use bytes::{Buf, Bytes};
use postgres_protocol::{
    authentication::{md5_hash, sasl},
    message::frontend,
};
use rustls::pki_types::ServerName;
use socket2::{SockRef, TcpKeepalive};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpStream, UnixStream},
};
use tokio_rustls::TlsConnector;

use crate::{
    APPLICATION_NAME, Connection, Error, Result, Source,
    connection::SILENCE_TIMEOUT,
    source::{ChannelBinding, Host},
    tls::end_point_hash,
    wire::{self, Receiver, Sender},
};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Purpose {
    Sql,
    Replication,
}

/// Logs in to the first host that is a primary.
pub(crate) async fn login(source: &Source, purpose: Purpose) -> Result<Connection> {
    let mut failure = None;
    for host in &source.hosts {
        let attempts = if host.is_socket() { &[false] } else { source.tls.mode.attempts() };
        for &encrypt in attempts {
            let attempt = attempt(source, host, encrypt, purpose);
            let error = match tokio::time::timeout(source.connect_timeout, attempt).await {
                Ok(Ok(connection)) => return Ok(connection),
                Ok(Err(error)) => error,
                Err(_) => io::Error::new(io::ErrorKind::TimedOut, "no answer in time").into(),
            };
            // The server's own word says more than the failure of a fallback.
            if !matches!(failure, Some(Error::Server { .. })) {
                failure = Some(error);
            }
        }
    }
    let cause = Box::new(failure.expect("a source has a host"));
    Err(Error::Connect { address: source.address(), cause })
}

async fn attempt(
    source: &Source,
    host: &Host,
    encrypt: bool,
    purpose: Purpose,
) -> Result<Connection> {
    let ((mut receiver, mut sender), end_point) = dial(source, host, encrypt).await?;
    let mut parameters = vec![
        ("user", source.user.as_str()),
        ("database", &source.database),
        ("application_name", APPLICATION_NAME),
        ("client_encoding", "UTF8"),
    ];
    parameters.extend(source.options.as_deref().map(|options| ("options", options)));
    if purpose == Purpose::Replication {
        parameters.push(("replication", "database"));
    }
    sender.send(|out| frontend::startup_message(parameters, out)).await?;
    authenticate(source, end_point, &mut receiver, &mut sender).await?;

    let mut announced_pid = 0;
    loop {
        match receiver.next().await? {
            (b'K', mut body) => announced_pid = body.try_get_i32()?,
            (b'S', body) if body[..] == *b"in_hot_standby\0on\0" => {
                return Err(io::Error::other("it is a standby; connect to the primary").into());
            }
            (b'E', body) => return Err(wire::server_error(&body)),
            (b'Z', _) => {
                return Ok(Connection {
                    receiver,
                    sender,
                    pid: announced_pid,
                    is_pooled: false,
                    in_transaction: false,
                    answer_timeout: SILENCE_TIMEOUT,
                });
            }
            _ => {}
        }
    }
}

/// Opens the transport, and gives its channel binding if it has one.
async fn dial(
    source: &Source,
    host: &Host,
    encrypt: bool,
) -> io::Result<((Receiver, Sender), Option<Vec<u8>>)> {
    if host.is_socket() {
        let path = format!("{}/.s.PGSQL.{}", host.name, host.port);
        return Ok((wire::split(Box::new(UnixStream::connect(path).await?), None), None));
    }
    let address = host.address.as_ref().unwrap_or(&host.name);
    let mut stream = TcpStream::connect((address.as_str(), host.port)).await?;
    stream.set_nodelay(true)?;
    let probes = TcpKeepalive::new()
        .with_time(Duration::from_secs(10))
        .with_interval(Duration::from_secs(5))
        .with_retries(4);
    SockRef::from(&stream).set_tcp_keepalive(&probes)?;
    // No probe is sent while a request is unacknowledged, and Linux would repeat that for 15 minutes.
    #[cfg(target_os = "linux")]
    SockRef::from(&stream).set_tcp_user_timeout(Some(SILENCE_TIMEOUT))?;
    let tcp = Some(stream.as_raw_fd());
    if !encrypt {
        return Ok((wire::split(Box::new(stream), tcp), None));
    }
    let mut request = bytes::BytesMut::new();
    frontend::ssl_request(&mut request);
    stream.write_all(&request).await?;
    if stream.read_u8().await? != b'S' {
        return Err(io::Error::other("the server does not offer TLS, which sslmode asks for"));
    }
    let name = ServerName::try_from(host.name.clone()).map_err(io::Error::other)?;
    let stream = TlsConnector::from(source.tls.config.clone()).connect(name, stream).await?;
    let chain = stream.get_ref().1.peer_certificates();
    let end_point = chain.and_then(|chain| end_point_hash(chain.first()?));
    Ok((wire::split(Box::new(stream), tcp), end_point))
}

const ACCEPTED: i32 = 0;
const CLEARTEXT: i32 = 3;
const MD5: i32 = 5;
const SASL: i32 = 10;

async fn authenticate(
    source: &Source,
    end_point: Option<Vec<u8>>,
    receiver: &mut Receiver,
    sender: &mut Sender,
) -> Result<()> {
    let refuse = |why: &str| Err(io::Error::other(why).into());
    let (method, mut data) = challenge(receiver).await?;
    let end_point = end_point.filter(|_| source.channel_binding != ChannelBinding::Disable);
    let offers_binding = method == SASL
        && data.split(|&b| b == 0).any(|name| name == sasl::SCRAM_SHA_256_PLUS.as_bytes());
    if source.channel_binding == ChannelBinding::Require && !(offers_binding && end_point.is_some())
    {
        return refuse(
            "channel_binding=require needs TLS and SCRAM, which the server did not offer",
        );
    }
    if method == ACCEPTED {
        return Ok(());
    }
    let Some(password) = source.password.as_deref().map(str::as_bytes) else {
        return refuse("the server asks for a password, and the connection string has none");
    };
    match method {
        CLEARTEXT => sender.send(|out| frontend::password_message(password, out)).await?,
        MD5 => {
            let hash =
                md5_hash(source.user.as_bytes(), password, data.try_get_u32()?.to_be_bytes());
            sender.send(|out| frontend::password_message(hash.as_bytes(), out)).await?;
        }
        SASL => {
            let (mechanism, binding) = match end_point {
                Some(hash) if offers_binding => {
                    (sasl::SCRAM_SHA_256_PLUS, sasl::ChannelBinding::tls_server_end_point(hash))
                }
                Some(_) => (sasl::SCRAM_SHA_256, sasl::ChannelBinding::unrequested()),
                None => (sasl::SCRAM_SHA_256, sasl::ChannelBinding::unsupported()),
            };
            let mut scram = sasl::ScramSha256::new(password, binding);
            sender
                .send(|out| frontend::sasl_initial_response(mechanism, scram.message(), out))
                .await?;
            scram.update(&challenge(receiver).await?.1)?;
            sender.send(|out| frontend::sasl_response(scram.message(), out)).await?;
            scram.finish(&challenge(receiver).await?.1)?;
        }
        _ => return refuse("the server asks for a login other than a password or a certificate"),
    }
    match challenge(receiver).await? {
        (ACCEPTED, _) => Ok(()),
        _ => Err(Error::Protocol("a second request to log in".into())),
    }
}

async fn challenge(receiver: &mut Receiver) -> Result<(i32, Bytes)> {
    match receiver.next().await? {
        (b'R', mut body) => Ok((body.try_get_i32()?, body)),
        (b'E', body) => Err(wire::server_error(&body)),
        _ => Err(Error::Protocol("no request to log in".into())),
    }
}

//! Just enough HTTP/1.1 to send any header, even a wrong one.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::time::Duration;

#[derive(Debug)]
pub struct Answer {
    pub status: u16,
    /// In lower case.
    pub headers: String,
    pub body: String,
}

pub fn get(addr: &str, path: &str, headers: &[&str]) -> Answer {
    send(addr, "GET", path, headers, b"").unwrap()
}

pub fn send(
    addr: &str,
    method: &str,
    path: &str,
    headers: &[&str],
    body: &[u8],
) -> io::Result<Answer> {
    let mut head = format!(
        "{method} {path} HTTP/1.1\r\nContent-Length: {}\r\n",
        body.len()
    );
    if !headers.iter().any(|header| header.starts_with("Host:")) {
        head += &format!("Host: {addr}\r\n");
    }
    head.extend(headers.iter().map(|header| format!("{header}\r\n")));
    let mut stream = TcpStream::connect(addr)?;
    stream.set_read_timeout(Some(Duration::from_secs(180)))?;
    stream.write_all(&[head.as_bytes(), b"\r\n", body].concat())?;

    let (mut stream, mut headers) = (BufReader::new(stream), String::new());
    while !headers.ends_with("\r\n\r\n") {
        if stream.read_line(&mut headers)? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
    }
    headers.make_ascii_lowercase();
    let length = headers
        .lines()
        .find_map(|line| line.strip_prefix("content-length:")?.trim().parse().ok());
    let mut body = String::new();
    stream.take(length.unwrap_or(0)).read_to_string(&mut body)?;
    Ok(Answer {
        status: headers[9..12].parse().unwrap(),
        headers,
        body,
    })
}

//! The HTTP server. It answers one request on each connection, from what the last look has left.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::io;
use std::rc::Rc;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::{self, JoinHandle};
use tokio::time;

use super::status::Status;

const LONGEST_REQUEST: usize = 8192;
const MOST_HEADERS: usize = 64;
/// For the request and the answer together.
const TIME_LIMIT: Duration = Duration::from_secs(5);
/// One more ends the oldest, so that idle callers cannot lock Prometheus out.
const MOST_CONNECTIONS: usize = 64;
const PAUSE_AFTER_AN_ERROR: Duration = Duration::from_millis(100);

pub async fn serve(listener: TcpListener, status: Rc<RefCell<Status>>) {
    let mut connections: VecDeque<JoinHandle<()>> = VecDeque::new();
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            time::sleep(PAUSE_AFTER_AN_ERROR).await;
            continue;
        };
        connections.retain(|connection| !connection.is_finished());
        if connections.len() >= MOST_CONNECTIONS
            && let Some(oldest) = connections.pop_front()
        {
            oldest.abort();
        }
        let status = status.clone();
        connections.push_back(task::spawn_local(async move {
            // A caller that is too slow, or has gone, gets nothing more.
            let _ = time::timeout(TIME_LIMIT, converse(stream, &status)).await;
        }));
        // Lets that request be answered before a flood of others ends it.
        task::yield_now().await;
    }
}

struct Answer {
    status: &'static str,
    body: String,
    is_for_head: bool,
}

impl Answer {
    fn new(status: &'static str, body: impl Into<String>) -> Answer {
        Answer {
            status,
            body: body.into(),
            is_for_head: false,
        }
    }

    fn text(&self) -> String {
        let status = self.status;
        let length = self.body.len();
        let body = if self.is_for_head { "" } else { &self.body };
        format!(
            "HTTP/1.1 {status}\r\n\
             Content-Type: text/plain; version=0.0.4; charset=utf-8\r\n\
             Content-Length: {length}\r\n\
             Allow: GET, HEAD\r\n\
             Connection: close\r\n\r\n{body}"
        )
    }
}

async fn converse(mut stream: TcpStream, status: &RefCell<Status>) -> io::Result<()> {
    let mut buffer = vec![0; LONGEST_REQUEST];
    let mut length = 0;
    let answer = loop {
        let received = stream.read(&mut buffer[length..]).await?;
        if received == 0 {
            return Ok(());
        }
        length += received;
        if let Some(answer) = answer_to(&buffer[..length], &status.borrow()) {
            break answer;
        }
    };
    stream.write_all(answer.text().as_bytes()).await?;
    stream.shutdown().await
}

/// `None` if more of the request is yet to come.
fn answer_to(received: &[u8], status: &Status) -> Option<Answer> {
    let too_large = || {
        Answer::new(
            "431 Request Header Fields Too Large",
            "the request is too large\n",
        )
    };
    let mut headers = [httparse::EMPTY_HEADER; MOST_HEADERS];
    let mut request = httparse::Request::new(&mut headers);
    match request.parse(received) {
        Ok(httparse::Status::Complete(_)) => {}
        Ok(httparse::Status::Partial) if received.len() < LONGEST_REQUEST => return None,
        Ok(httparse::Status::Partial) | Err(httparse::Error::TooManyHeaders) => {
            return Some(too_large());
        }
        Err(error) => return Some(Answer::new("400 Bad Request", format!("{error}\n"))),
    }
    let path = request.path.and_then(|target| target.split('?').next());
    Some(match request.method {
        Some(method @ ("GET" | "HEAD")) => Answer {
            is_for_head: method == "HEAD",
            ..page(path.unwrap_or_default(), status)
        },
        _ => Answer::new("405 Method Not Allowed", "this server only reads\n"),
    })
}

fn page(path: &str, status: &Status) -> Answer {
    match path {
        "/metrics" => match status.metrics() {
            Ok(page) => Answer::new("200 OK", page),
            Err(error) => Answer::new("500 Internal Server Error", error.message),
        },
        "/healthz" => match status.health() {
            Ok(()) => Answer::new("200 OK", "ok\n"),
            Err(faults) => Answer::new("503 Service Unavailable", faults),
        },
        _ => Answer::new("404 Not Found", "there are /metrics and /healthz\n"),
    }
}

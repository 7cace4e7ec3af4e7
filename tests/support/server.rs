//! An HTTP server on a lab's loopback that records what it is asked.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use super::Lab;

#[derive(Clone, Debug)]
pub struct Request {
    pub method: String,
    /// With its query.
    pub path: String,
    /// Names are in lower case.
    pub headers: Vec<(String, String)>,
    pub body: Vec<u8>,
}

pub struct Reply {
    pub status: u16,
    pub headers: Vec<(String, String)>,
    pub body: Vec<u8>,
}

pub struct Server {
    pub port: u16,
    requests: Arc<Mutex<Vec<Request>>>,
}

impl Request {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.iter().find(|(key, _)| key == name).map(|(_, value)| &**value)
    }

    fn read(stream: &TcpStream) -> Option<Self> {
        let mut reader = BufReader::new(stream);
        let mut lines = (&mut reader).lines().map_while(Result::ok);
        let first = lines.next()?;
        let (method, path) = first.rsplit_once(' ')?.0.split_once(' ')?;
        let headers = lines
            .map_while(|line| line.split_once(':').map(|(name, value)| (name.to_lowercase(), value.trim().into())));
        let mut request =
            Self { method: method.into(), path: path.into(), headers: headers.collect(), body: Vec::new() };
        request.body.resize(request.header("content-length").map_or(Ok(0), str::parse).ok()?, 0);
        reader.read_exact(&mut request.body).ok().map(|()| request)
    }
}

impl Reply {
    pub fn new(status: u16, body: impl Into<Vec<u8>>) -> Self {
        Self { status, headers: Vec::new(), body: body.into() }
    }

    pub fn redirect(to: &str) -> Self {
        Self::new(302, "").header("location", to)
    }

    pub fn header(mut self, name: &str, value: &str) -> Self {
        self.headers.push((name.into(), value.into()));
        self
    }

    pub fn write_head(&self, stream: &mut impl Write) -> io::Result<()> {
        let headers: String = self.headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")).collect();
        let head = format!(
            "HTTP/1.1 {} X\r\nconnection: close\r\ncontent-length: {}\r\n{headers}\r\n",
            self.status,
            self.body.len()
        );
        stream.write_all(head.as_bytes())
    }

    pub fn write(&self, stream: &mut impl Write) -> io::Result<()> {
        self.write_head(stream).and_then(|()| stream.write_all(&self.body))
    }
}

impl Server {
    pub fn start(lab: &Lab, answer: impl Fn(&Request) -> Reply + Send + Sync + 'static) -> Self {
        Self::raw(lab, move |request, stream| answer(request).write(stream))
    }

    /// For replies that stall, trickle or break off. A connection carries one request.
    pub fn raw(lab: &Lab, answer: impl Fn(&Request, &mut TcpStream) -> io::Result<()> + Send + Sync + 'static) -> Self {
        let listener = lab.on_network(|| TcpListener::bind("127.0.0.1:0").unwrap());
        let server = Self { port: listener.local_addr().unwrap().port(), requests: Arc::default() };
        let shared = Arc::new((answer, server.requests.clone()));
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let shared = shared.clone();
                std::thread::spawn(move || {
                    let request = Request::read(&stream)?;
                    shared.1.lock().unwrap().push(request.clone());
                    shared.0(&request, &mut stream).ok()
                });
            }
        });
        server
    }

    pub fn url(&self, path: &str) -> String {
        format!("http://127.0.0.1:{}{path}", self.port)
    }

    pub fn requests(&self) -> Vec<Request> {
        self.requests.lock().unwrap().clone()
    }
}

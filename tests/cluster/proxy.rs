//! A TCP relay to one server that can lose replies and delay requests.

use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex, Weak};
use std::thread;
use std::time::Duration;

pub struct Proxy {
    listener: TcpListener,
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Shared {
    links: Mutex<Vec<Weak<Link>>>,
    is_cut: AtomicBool,
    /// The bytes of requests that may pass before a cut, if one is planned.
    allowance: Mutex<Option<usize>>,
    is_closed: AtomicBool,
}

struct Link {
    client: TcpStream,
    loses_replies: AtomicBool,
    holds_requests: AtomicBool,
    /// Pieces of requests that were held and have not been sent on yet.
    held: AtomicUsize,
}

impl Proxy {
    pub fn to(server: SocketAddr) -> Proxy {
        let proxy = Proxy::new();
        proxy.serve(server);
        proxy
    }

    /// Has its address, and relays nothing until [`Proxy::serve`].
    pub fn new() -> Proxy {
        Proxy::on(TcpListener::bind("127.0.0.1:0").unwrap())
    }

    /// Likewise, at an address of the caller's choice.
    pub fn on(listener: TcpListener) -> Proxy {
        Proxy {
            listener,
            shared: Arc::default(),
        }
    }

    pub fn serve(&self, server: SocketAddr) {
        let (listener, shared) = (self.listener.try_clone().unwrap(), self.shared.clone());
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                if shared.is_closed.load(SeqCst) {
                    return;
                }
                if shared.is_cut.load(SeqCst) {
                    continue;
                }
                if let Ok(server) = TcpStream::connect(server) {
                    let mut links = shared.links.lock().unwrap();
                    links.retain(|link| link.strong_count() > 0);
                    links.push(relay(shared.clone(), client, server));
                }
            }
        });
    }

    pub fn address(&self) -> SocketAddr {
        self.listener.local_addr().unwrap()
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address())
    }

    /// On the connections that are open now, the server gets requests and its replies are lost.
    pub fn lose_replies(&self) {
        self.each_link(|link| link.loses_replies.store(true, SeqCst));
    }

    /// On the connections that are open now, requests wait for [`Proxy::deliver_late`].
    pub fn hold_requests(&self) {
        self.each_link(|link| link.holds_requests.store(true, SeqCst));
    }

    /// Returns once the server has had the held requests.
    pub fn deliver_late(&self) {
        let mut held = 0;
        self.each_link(|link| held += link.held.load(SeqCst));
        assert!(held > 0, "no request was held");
        self.each_link(|link| link.holds_requests.store(false, SeqCst));
        self.each_link(|link| {
            while link.held.load(SeqCst) > 0 {
                thread::sleep(Duration::from_millis(10));
            }
        });
    }

    /// Open connections fall silent, and new ones are closed, until [`Proxy::mend`].
    pub fn cut(&self) {
        self.shared.is_cut.store(true, SeqCst);
        self.lose_replies();
        self.hold_requests();
    }

    /// After this many more bytes of requests, nothing gets through until [`Proxy::mend`].
    pub fn cut_after(&self, bytes: usize) {
        *self.shared.allowance.lock().unwrap() = Some(bytes);
    }

    pub fn is_cut(&self) -> bool {
        self.shared.is_cut.load(SeqCst)
    }

    /// Breaks the open connections and accepts new ones. Held requests then arrive, late.
    pub fn mend(&self) {
        self.each_link(|link| {
            let _ = link.client.shutdown(Shutdown::Both);
            link.holds_requests.store(false, SeqCst);
        });
        *self.shared.allowance.lock().unwrap() = None;
        self.shared.is_cut.store(false, SeqCst);
    }

    fn each_link(&self, mut act: impl FnMut(&Link)) {
        let links = self.shared.links.lock().unwrap().clone();
        links
            .iter()
            .filter_map(Weak::upgrade)
            .for_each(|link| act(&link));
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.shared.is_closed.store(true, SeqCst);
        self.mend();
        let _wakes_the_listener = TcpStream::connect(self.address());
    }
}

fn relay(shared: Arc<Shared>, mut client: TcpStream, mut server: TcpStream) -> Weak<Link> {
    let _ = (client.set_nodelay(true), server.set_nodelay(true));
    let link = Arc::new(Link {
        client: client.try_clone().unwrap(),
        loses_replies: AtomicBool::new(false),
        holds_requests: AtomicBool::new(false),
        held: AtomicUsize::new(0),
    });
    let handle = Arc::downgrade(&link);
    let mut to_client = client.try_clone().unwrap();
    let mut from_server = server.try_clone().unwrap();
    let replies = link.clone();
    thread::spawn(move || {
        let mut piece = vec![0; 1 << 16];
        while let Ok(length @ 1..) = from_server.read(&mut piece) {
            if !replies.loses_replies.load(SeqCst) {
                let _ = to_client.write_all(&piece[..length]);
            }
        }
        if !replies.loses_replies.load(SeqCst) {
            let _ = to_client.shutdown(Shutdown::Both);
        }
    });
    thread::spawn(move || {
        let mut piece = vec![0; 1 << 16];
        let mut held = Vec::new();
        while let Ok(length @ 1..) = client.read(&mut piece) {
            if let Some(allowance) = &mut *shared.allowance.lock().unwrap() {
                *allowance = allowance.saturating_sub(length);
                if *allowance == 0 {
                    shared.is_cut.store(true, SeqCst);
                    return;
                }
            }
            if link.holds_requests.load(SeqCst) || !held.is_empty() {
                link.held.fetch_add(1, SeqCst);
                held.push(piece[..length].to_vec());
            } else if server.write_all(&piece[..length]).is_err() {
                break;
            }
        }
        while link.holds_requests.load(SeqCst) {
            thread::sleep(Duration::from_millis(10));
        }
        for piece in held {
            let _ = server.write_all(&piece);
            // The client's cancellation is among the pieces. The server gets time to act before it.
            thread::sleep(Duration::from_millis(200));
            link.held.fetch_sub(1, SeqCst);
        }
        let _ = server.shutdown(Shutdown::Both);
    });
    handle
}

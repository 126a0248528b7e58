//! S3, Google Cloud Storage and Azure on loopback, with the habits that SeaweedFS lacks.

use std::collections::{BTreeMap, HashMap};
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use crate::alone::run_alone;

const DATE: &str = "Mon, 05 Jan 2026 10:00:00 GMT";

/// Its buckets all hold the same objects, and their names choose a habit:
///
/// - `circle` gives the same page token for ever, and `cut` truncates a listing without one.
/// - `encoded` has its objects stored with `Content-Encoding: gzip`, as Google serves those.
/// - `stubborn` does too, but decompresses them for every client.
pub struct MockStore {
    endpoint: String,
    state: Arc<Hosted>,
}

struct Hosted {
    objects: BTreeMap<String, Vec<u8>>,
    listed: Mutex<Vec<String>>,
}

impl MockStore {
    pub fn start(objects: impl IntoIterator<Item = (String, Vec<u8>)>) -> MockStore {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let endpoint = format!("http://{}", listener.local_addr().unwrap());
        let state = Arc::new(Hosted {
            objects: objects.into_iter().collect(),
            listed: Mutex::default(),
        });
        let served = state.clone();
        std::thread::spawn(move || {
            listener
                .incoming()
                .for_each(|peer| served.serve(peer.unwrap()))
        });
        MockStore { endpoint, state }
    }

    /// Runs a test again, in a process whose stores are all this one and need no credentials.
    pub fn run(&self, test: &str, more: &[(&str, &str)]) {
        let variables = [
            ("AWS_ENDPOINT_URL", &*self.endpoint),
            ("AWS_SKIP_SIGNATURE", "true"),
            ("AZURE_STORAGE_ENDPOINT", &self.endpoint),
            ("AZURE_STORAGE_ACCOUNT_NAME", "test"),
            ("AZURE_STORAGE_ACCOUNT_KEY", "dGVzdA=="),
            ("AZURE_ALLOW_HTTP", "true"),
            ("GOOGLE_BASE_URL", &self.endpoint),
            ("GOOGLE_SKIP_SIGNATURE", "true"),
            ("GOOGLE_BEARER_TOKEN", "test"),
            ("GOOGLE_ALLOW_HTTP", "true"),
        ];
        // A token takes the place of the credentials that a test may want to have read.
        let kept = |(name, _): &(&str, &str)| more.is_empty() || *name != "GOOGLE_BEARER_TOKEN";
        let variables: Vec<_> = variables.into_iter().filter(kept).collect();
        run_alone(test, &[&variables, more].concat());
    }

    /// Every key and folder that a listing has shown.
    pub fn listed(&self) -> Vec<String> {
        self.state.listed.lock().unwrap().clone()
    }
}

impl Hosted {
    fn serve(&self, mut peer: TcpStream) {
        let lines = BufReader::new(&peer).lines().map_while(Result::ok);
        let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
        let request: Vec<_> = head[0].split(' ').collect();
        let headers = head
            .iter()
            .filter_map(|line| line.split_once(": "))
            .collect();
        let url = reqwest::Url::parse(&format!("http://localhost{}", request[1])).unwrap();
        let path = &*percent_encoding::percent_decode_str(&url.path()[1..]).decode_utf8_lossy();
        let (bucket, key) = path.split_once('/').unwrap_or((path, ""));
        let (head, body) = match self.objects.get(key) {
            Some(object) => serve_object(bucket, object, &headers),
            None if key.is_empty() => {
                let page = self.list(bucket, &url.query_pairs().into_owned().collect());
                ("200 OK".to_owned(), page.into_bytes())
            }
            None => ("404 Not Found".to_owned(), Vec::new()),
        };
        let head = format!("HTTP/1.1 {head}\r\nConnection: close\r\n\r\n");
        let body = if request[0] == "HEAD" { &[][..] } else { &body };
        let _ = peer.write_all(&[head.as_bytes(), body].concat());
    }

    /// A page has two entries, and the last page has an empty token.
    fn list(&self, bucket: &str, query: &HashMap<String, String>) -> String {
        let azure = query.contains_key("comp");
        let prefix = query.get("prefix").map_or("", String::as_str);
        let mut entries = BTreeMap::new();
        for (key, object) in self
            .objects
            .iter()
            .filter(|(key, _)| key.starts_with(prefix))
        {
            match query.get("delimiter").and(key[prefix.len()..].find('/')) {
                Some(slash) => entries.insert(&key[..=prefix.len() + slash], None),
                None => entries.insert(key, Some(object.len())),
            };
        }
        let token = query.get("continuation-token").or(query.get("marker"));
        let start = token.map_or(0, |token| token.parse().unwrap());
        let mut xml = String::new();
        for (name, size) in entries.iter().skip(start).take(2) {
            self.listed.lock().unwrap().push((*name).to_owned());
            let name = name.replace('&', "&amp;");
            xml += &match (azure, size) {
                (false, None) => {
                    format!("<CommonPrefixes><Prefix>{name}</Prefix></CommonPrefixes>")
                }
                (true, None) => format!("<BlobPrefix><Name>{name}</Name></BlobPrefix>"),
                (false, Some(size)) => format!(
                    "<Contents><Key>{name}</Key><Size>{size}</Size><ETag>&quot;1&quot;</ETag>\
                     <LastModified>2026-01-05T10:00:00.000Z</LastModified></Contents>"
                ),
                (true, Some(size)) => format!(
                    "<Blob><Name>{name}</Name><Properties><Last-Modified>{DATE}</Last-Modified>\
                     <Etag>1</Etag><Content-Length>{size}</Content-Length>\
                     <Content-Type>text/plain</Content-Type></Properties></Blob>"
                ),
            };
        }
        let more = start + 2 < entries.len();
        let tag = if azure {
            "NextMarker"
        } else {
            "NextContinuationToken"
        };
        let next = match bucket {
            "circle" => format!("<{tag}>0</{tag}>"),
            _ if more && bucket != "cut" => format!("<{tag}>{}</{tag}>", start + 2),
            _ => format!("<{tag}/>"),
        };
        if azure {
            return format!("<EnumerationResults><Blobs>{xml}</Blobs>{next}</EnumerationResults>");
        }
        format!("<ListBucketResult><IsTruncated>{more}</IsTruncated>{xml}{next}</ListBucketResult>")
    }
}

fn serve_object(bucket: &str, object: &[u8], headers: &HashMap<&str, &str>) -> (String, Vec<u8>) {
    let size = object.len();
    let mut about = format!("ETag: \"1\"\r\nLast-Modified: {DATE}");
    let encoded = ["encoded", "stubborn"].contains(&bucket);
    if encoded {
        about += "\r\nx-goog-stored-content-encoding: gzip";
        about += &format!("\r\nx-goog-stored-content-length: {size}");
        if bucket == "stubborn" || headers.get("accept-encoding") != Some(&"gzip") {
            return (format!("200 OK\r\n{about}"), b"decompressed".to_vec());
        }
        about += "\r\nContent-Encoding: gzip";
    }
    let (status, body) = match headers.get("range") {
        None => ("200 OK", object),
        Some(range) => {
            let (first, last) = range["bytes=".len()..].split_once('-').unwrap();
            about += &format!("\r\nContent-Range: bytes {first}-{last}/{size}");
            let range = first.parse::<usize>().unwrap()..=last.parse().unwrap();
            ("206 Partial Content", &object[range])
        }
    };
    if !encoded {
        about += &format!("\r\nContent-Length: {}", body.len());
    }
    (format!("{status}\r\n{about}"), body.to_vec())
}

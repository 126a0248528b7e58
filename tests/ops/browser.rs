//! Headless Chromium, driven over WebDriver.

use serde_json::{Value, json};
use tempfile::TempDir;

use super::http;
use crate::harness::{Launch, Port, Process, clean, wait_for, wait_until};

pub struct Browser {
    session: String,
    port: Port,
    _driver: Process,
    _profile: TempDir,
}

impl Browser {
    pub fn start() -> Browser {
        let (port, profile) = (Port::reserve(), TempDir::new().unwrap());
        let number = port.addr().replace("127.0.0.1:", "--port=");
        let mut driver = clean("chromedriver")
            .arg(number)
            .env("TMPDIR", profile.path())
            .start();
        wait_until("chromedriver", || {
            assert!(driver.is_running(), "{}", driver.stdout());
            http::send(&port.addr(), "GET", "/status", &[], b"").is_ok()
        });
        let args = [
            "--headless",
            // The sandbox cannot run as root.
            "--no-sandbox",
            "--disable-gpu",
            "--disable-dev-shm-usage",
            "--no-proxy-server",
            "--window-size=1240,900",
            // Nothing leaves loopback, and one name stands for a site that points itself there.
            "--host-resolver-rules=MAP rebound.test 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        ];
        let wanted = json!({ "goog:chromeOptions": { "args": args }, "goog:loggingPrefs": { "browser": "ALL" } });
        let mut browser = Browser {
            session: String::new(),
            port,
            _driver: driver,
            _profile: profile,
        };
        let created = browser.post("", json!({ "capabilities": { "alwaysMatch": wanted } }));
        browser.session = format!("/{}", created["sessionId"].as_str().unwrap());
        browser
    }

    /// Fails if the page has opened an alert, as WebDriver then refuses every command.
    #[track_caller]
    fn post(&self, path: &str, body: Value) -> Value {
        let path = format!("/session{}{path}", self.session);
        let answer = http::send(
            &self.port.addr(),
            "POST",
            &path,
            &[],
            body.to_string().as_bytes(),
        )
        .unwrap();
        assert_eq!(answer.status, 200, "{path}: {}", answer.body);
        serde_json::from_str::<Value>(&answer.body).unwrap()["value"].take()
    }

    pub fn open(&self, url: &str) {
        self.post("/url", json!({ "url": url }));
    }

    #[track_caller]
    pub fn evaluate(&self, expression: &str) -> Value {
        self.post(
            "/execute/sync",
            json!({ "script": format!("return {expression}"), "args": [] }),
        )
    }

    /// The text of each element that `selector` matches.
    #[track_caller]
    pub fn texts(&self, selector: &str) -> Vec<String> {
        let texts = self.evaluate(&format!(
            "[...document.querySelectorAll({selector:?})].map(e => e.innerText)"
        ));
        serde_json::from_value(texts).unwrap()
    }

    /// Waits until an element that `selector` matches has `words`, and returns its text.
    #[track_caller]
    pub fn wait_for_text(&self, selector: &str, words: &str) -> String {
        wait_for(&format!("{words:?} in {selector}"), || {
            self.texts(selector)
                .into_iter()
                .find(|text| text.contains(words))
        })
    }

    #[track_caller]
    fn element(&self, selector: &str) -> String {
        let found = self.post(
            "/element",
            json!({ "using": "css selector", "value": selector }),
        );
        format!(
            "/element/{}",
            found
                .as_object()
                .unwrap()
                .values()
                .next()
                .unwrap()
                .as_str()
                .unwrap()
        )
    }

    #[track_caller]
    pub fn click(&self, selector: &str) {
        self.post(&format!("{}/click", self.element(selector)), json!({}));
    }

    #[track_caller]
    pub fn type_into(&self, selector: &str, text: &str) {
        self.post(
            &format!("{}/value", self.element(selector)),
            json!({ "text": text }),
        );
    }

    pub fn prefer_dark(&self) {
        let features = json!({ "features": [{ "name": "prefers-color-scheme", "value": "dark" }] });
        self.post(
            "/goog/cdp/execute",
            json!({ "cmd": "Emulation.setEmulatedMedia", "params": features }),
        );
    }

    pub fn resize(&self, width: u32) {
        let screen =
            json!({ "width": width, "height": 800, "deviceScaleFactor": 1, "mobile": false });
        self.post(
            "/goog/cdp/execute",
            json!({ "cmd": "Emulation.setDeviceMetricsOverride", "params": screen }),
        );
    }

    /// The console's lines since the last call: exceptions, failed loads and breaches of the policy.
    pub fn complaints(&self) -> Vec<Value> {
        serde_json::from_value(self.post("/se/log", json!({ "type": "browser" }))).unwrap()
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        // Killing the driver would leave the browser running.
        let _ = http::send(
            &self.port.addr(),
            "DELETE",
            &format!("/session{}", self.session),
            &[],
            b"",
        );
    }
}

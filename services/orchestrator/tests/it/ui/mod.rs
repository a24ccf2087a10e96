//! The dashboard: over plain HTTP, and in a browser.

mod access;
mod browser;
mod pages;
mod scene;

use reqwest::header::HeaderMap;
use reqwest::redirect::Policy;
use reqwest::{Method, RequestBuilder};
use serde_json::{Value, json};
use test_kit::{PATIENCE, Service, eventually};

use crate::harness::{Forge, KEY};

/// A browser's requests, with no redirect followed.
#[derive(Clone)]
struct Visitor {
    url: String,
    cookie: String,
}

#[derive(Debug)]
struct Page {
    status: u16,
    headers: HeaderMap,
    html: String,
}

impl Visitor {
    fn of(service: &Service) -> Self {
        Self { url: service.url(""), cookie: String::new() }
    }

    async fn signed_in(service: &Service) -> Self {
        let visitor = Self::of(service);
        let cookie = visitor.post("/ui/sign-in", &[("key", KEY)]).await.cookie();
        Self { cookie, ..visitor }
    }

    fn request(&self, method: Method, path: &str) -> RequestBuilder {
        let client = reqwest::Client::builder().no_proxy().tls_certs_only([]);
        let client = client.redirect(Policy::none()).timeout(PATIENCE).build().unwrap();
        client.request(method, format!("{}{path}", self.url)).header("cookie", &self.cookie)
    }

    fn form(&self, path: &str, fields: &[(&str, &str)]) -> RequestBuilder {
        let body =
            url::form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish();
        let request = self.request(Method::POST, path).body(body);
        request.header("content-type", "application/x-www-form-urlencoded")
    }

    async fn get(&self, path: &str) -> Page {
        Page::of(self.request(Method::GET, path)).await
    }

    async fn post(&self, path: &str, fields: &[(&str, &str)]) -> Page {
        Page::of(self.form(path, fields).header("origin", &self.url)).await
    }

    /// Waits until the page has `text`.
    async fn see(&self, path: &str, text: &str) -> Page {
        let page = async || Some(self.get(path).await).filter(|page| page.html.contains(text));
        eventually(&format!("{path} shows {text:?}"), page).await
    }
}

impl Page {
    async fn of(request: RequestBuilder) -> Self {
        let response = request.send().await.unwrap();
        let (status, headers) = (response.status().as_u16(), response.headers().clone());
        Self { status, headers, html: response.text().await.unwrap() }
    }

    #[track_caller]
    fn header(&self, name: &str) -> &str {
        self.headers.get(name).unwrap_or_else(|| panic!("no {name}: {self:?}")).to_str().unwrap()
    }

    #[track_caller]
    fn cookie(&self) -> String {
        self.header("set-cookie").split(';').next().unwrap().to_owned()
    }

    /// The path that it redirects to, without the query.
    #[track_caller]
    fn onward(&self) -> String {
        self.header("location").split('?').next().unwrap().to_owned()
    }

    #[track_caller]
    fn has(&self, texts: &[&str]) -> &Self {
        texts.iter().for_each(|text| assert!(self.html.contains(text), "no {text:?} in {self:?}"));
        self
    }

    #[track_caller]
    fn lacks(&self, texts: &[&str]) -> &Self {
        texts.iter().for_each(|text| assert!(!self.html.contains(text), "{text:?} in {self:?}"));
        self
    }

    /// What stands between two texts.
    #[track_caller]
    fn between(&self, start: &str, end: &str) -> String {
        let rest = self.has(&[start]).html.split_once(start).unwrap().1;
        rest.split_once(end).unwrap().0.replace("&amp;", "&")
    }
}

/// Starts a job, and gives the path of its page.
async fn spawn(forge: &Forge, bot: &str, task: &str, mut fields: Value) -> String {
    (fields["botId"], fields["message"], fields["mode"]) =
        (json!(bot), json!(task), json!("async"));
    let started = forge.post("/orchestrator/run", fields).await.ok();
    format!("/ui/jobs/{}", started["jobId"].as_str().unwrap())
}

//! Who a change is put down to.

/// The transaction property that holds it.
pub(crate) const AUTHOR: &str = "tiltyard.author";

tokio::task_local! {
    static AUTHENTICATED: String;
}

/// Has a catalog put the changes that `work` makes down to `author`, whatever they say themselves. It is for a server
/// that knows its caller.
pub async fn on_behalf_of<T>(author: Option<String>, work: impl Future<Output = T>) -> T {
    match author {
        Some(author) => AUTHENTICATED.scope(author, work).await,
        None => work.await,
    }
}

/// The author that the calling code runs [on behalf of](on_behalf_of).
pub fn authenticated_author() -> Option<String> {
    AUTHENTICATED.try_with(String::clone).ok()
}

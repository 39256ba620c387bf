//! What an `s3+ddb://` URL and its options may say. Making a handle sends no request.

use tiltyard::{CommitMode, Error, Options};

const URL: &str = "s3+ddb://bucket/t?ddbTableName=commits";

fn options() -> Options {
    s3_options().storage_option("dynamodb_endpoint", "http://127.0.0.1:0")
}

fn s3_options() -> Options {
    Options::new().storage_options([
        ("aws_access_key_id", "key"),
        ("aws_secret_access_key", "secret"),
        ("aws_endpoint", "http://127.0.0.1:0"),
        ("allow_http", "true"),
    ])
}

async fn assert_refused(options: Options, url: &str, fault: &str) {
    let error = options.table(url).await.unwrap_err();
    assert!(matches!(&error, Error::InvalidInput(message) if message.contains(fault)), "{url}: {error:?}");
}

#[tokio::test]
async fn the_url_names_one_dynamodb_table_and_nothing_else() {
    for (url, fault) in [
        ("s3+ddb://bucket/t", "names no DynamoDB table"),
        ("s3+ddb://bucket/t?ddbTableName=", "3 to 255 letters"),
        ("s3+ddb://bucket/t?ddbTableName=a%20b", "\"a b\""),
        ("s3+ddb://bucket/t?ddbTableName=one&ddbTableName=two", "more than one"),
        ("s3+ddb://bucket/t?ddbtablename=commits", "no parameter \"ddbtablename\""),
        ("s3://bucket/t?ddbTableName=commits", "use s3+ddb://"),
    ] {
        assert_refused(options(), url, fault).await;
    }
}

#[tokio::test]
async fn options_that_cannot_work_with_dynamodb_are_refused() {
    assert_eq!(options().table(URL).await.unwrap().handler().name(), "store");
    assert_refused(options().commit_mode(CommitMode::Unsafe), URL, "=commits) picks the winner").await;
    assert_refused(options().storage_option("skip_signature", "true"), URL, "needs credentials").await;
    assert_refused(options().storage_option("dynamodb_endpoint", "127.0.0.1"), URL, "(dynamodb_endpoint)").await;
    let encrypted = [("aws_endpoint", "https://127.0.0.1:0"), ("allow_http", "false")];
    assert_refused(options().storage_options(encrypted), URL, "(dynamodb_endpoint) is not encrypted").await;
}

#[tokio::test]
async fn another_servers_credentials_are_not_sent_to_amazon() {
    let variables = ["DYNAMODB_ENDPOINT", "AWS_ENDPOINT_URL_DYNAMODB", "AWS_ENDPOINT_URL"];
    if variables.iter().any(|name| std::env::var(name).is_ok_and(|value| !value.is_empty())) {
        s3_options().table(URL).await.unwrap();
    } else {
        assert_refused(s3_options(), URL, "DynamoDB needs one too").await;
    }
}

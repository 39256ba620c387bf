//! Azure's client against Microsoft's emulator.

use std::sync::Arc;

use futures::future::try_join_all;
use tiltyard::commit::conformance::Suite;
use tiltyard::commit::{CommitHandler, ConditionalPut};
use tiltyard::{Dataset, Options};
use tiltyard_testkit::Azurite;

use super::{clean, ids, rows};

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Azurite"]
async fn it_passes_the_conformance_kit_and_racing_writers_lose_nothing() {
    let azurite = Azurite::start().await;
    let options = || Options::new().storage_options(azurite.storage_options());
    let handler: Arc<dyn CommitHandler> = Arc::new(ConditionalPut);
    Suite::on(options().storage("az://container/kit").unwrap()).check_handler([handler]).await.assert_passed();
    let diagnosis = options().doctor("az://container/doctor").await.unwrap();
    assert!(
        diagnosis.is_safe() && diagnosis.credentials.as_deref() == Some("azure_storage_account_key"),
        "{diagnosis}"
    );

    let table = options().table("az://container/t").await.unwrap();
    Dataset::create(table.clone(), rows([0])).await.unwrap();
    let write = async |id| options().open("az://container/t").await?.append(rows([id])).await;
    try_join_all((1..9).map(write)).await.unwrap();
    clean(&table).await;
    assert_eq!((ids(&table).await, table.versions().await.unwrap()), (Vec::from_iter(0..9), vec![9]));
    table.drop_table().await.unwrap();
    assert_eq!(table.storage().list(table.storage().root()).await.unwrap(), []);
}

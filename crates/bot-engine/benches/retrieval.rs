//! How well full-text and hybrid search find the one passage that answers a question, on the
//! model-labelled set in `retrieval.tsv`. Hybrid search is measured if an embeddings model is set.

#![allow(clippy::unwrap_used)]

use bot_engine::knowledge::{Knowledge, Query};
use bot_engine::{Meter, ModelSettings, Models};
use clap::Parser;
use jobs_store::{Owner, Store};
use test_kit::Postgres;

const SET: &str = include_str!("retrieval.tsv");

#[derive(Parser)]
struct Environment {
    #[command(flatten)]
    models: ModelSettings,
}

#[tokio::main]
async fn main() {
    let Environment { models } = Environment::parse_from(["retrieval"]);
    let postgres = Postgres::temporary().await.unwrap();
    let store = Store::new(&postgres.database().await).unwrap();
    store.migrate().await.unwrap();
    let rows = SET.lines().filter(|line| !line.starts_with('#'));
    let rows: Vec<Vec<_>> = rows.map(|line| line.split('\t').collect()).collect();

    println!(
        "| Search | Questions | Recall@1 | Recall@5 | MRR@10 |\n| --- | --- | --- | --- | --- |"
    );
    measure("full text", &store, &ModelSettings::default(), &rows).await;
    if models.embeddings_model.is_some() {
        measure("hybrid", &store, &models, &rows).await;
    }
}

async fn measure(search: &str, store: &Store, models: &ModelSettings, rows: &[Vec<&str>]) {
    let knowledge = Knowledge::new(store.clone(), None, Models::new(models).unwrap().into());
    let (owner, meter) = (Owner::from(search), Meter::default());
    // Sources are numbered, since their names are searched too and would give the answer away.
    for (number, row) in rows.iter().enumerate() {
        knowledge.ingest(&owner, &format!("d{number}"), row[1], &meter).await.unwrap();
    }
    for (column, questions) in [(2, "same words"), (3, "other words")] {
        let mut ranks = Vec::new();
        for (number, row) in rows.iter().enumerate() {
            let query = Query { limit: Some(10), ..Query::new(row[column]) };
            let found = knowledge.search(&owner, &query, &meter).await.unwrap();
            assert_eq!(found.warnings, [""; 0]);
            ranks.extend(found.hits.iter().position(|hit| hit.source == format!("d{number}")));
        }
        let count = rows.len();
        let recall =
            |depth| ranks.iter().filter(|&&rank| rank < depth).count() as f64 / count as f64;
        let mrr = ranks.iter().map(|&rank| 1.0 / (rank + 1) as f64).sum::<f64>() / count as f64;
        println!(
            "| {search} | {count}, {questions} | {:.2} | {:.2} | {mrr:.2} |",
            recall(1),
            recall(5)
        );
    }
}

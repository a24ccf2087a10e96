use bot_engine::knowledge::{Knowledge, MAX_DOCUMENT_BYTES, Origin, Query, SearchMode};
use bot_engine::tools::ToolSettings;
use bot_engine::{Meter, ModelSettings};
use jobs_store::Owner;
use serde_json::{Value, json};
use test_kit::model::{MODEL_NAME, Reply, ScriptedModel};

use super::Workshop;

fn served_by(model: &ScriptedModel, embeddings_model: Option<&str>) -> ModelSettings {
    ModelSettings {
        openai_base_url: Some(model.base_url()),
        model: Some(MODEL_NAME.into()),
        embeddings_model: embeddings_model.map(str::to_owned),
        ..ModelSettings::default()
    }
}

fn texts(list: &Value) -> Vec<&str> {
    list.as_array().unwrap().iter().map(|item| item["text"].as_str().unwrap()).collect()
}

#[tokio::test]
async fn a_source_is_replaced_and_only_its_owner_finds_it() {
    let mut shop = Workshop::new().await;
    let (ann, knowledge) = (Owner::from("ann"), shop.knowledge.clone());
    knowledge.ingest(&ann, "menu", "The café bills on Mondays.", &Meter::default()).await.unwrap();
    knowledge
        .ingest(&ann, "menu", "\u{feff}The Café bills on Fridays. 請求書\0", &Meter::default())
        .await
        .unwrap();
    knowledge.ingest(&"bob".into(), "menu", "The café is shut.", &Meter::default()).await.unwrap();
    assert_eq!(shop.call("rag_search", json!({ "query": "cafe" })).await["hits"], json!([]));

    shop.act_for("ann").await;
    for query in ["CAFE", "billing", "請求", "cafe' & !(x:* \\ \0"] {
        let found = shop.call("rag_search", json!({ "query": query })).await;
        assert_eq!(
            texts(&found["hits"])[0],
            "The Café bills on Fridays. 請求書\u{fffd}",
            "{query}"
        );
    }
    assert_eq!(shop.call("rag_search", json!({ "query": "Mondays" })).await["hits"], json!([]));
    assert!(knowledge.remove(&ann, "menu").await.unwrap());
    assert_eq!(
        knowledge.search(&ann, &Query::new("cafe"), &Meter::default()).await.unwrap().hits,
        []
    );

    for (source, text, why) in [
        (" ", "a", "`source` is empty"),
        ("a", &"a".repeat(MAX_DOCUMENT_BYTES + 1), "`text` is over"),
    ] {
        assert!(
            knowledge
                .ingest(&ann, source, text, &Meter::default())
                .await
                .unwrap_err()
                .to_string()
                .starts_with(why)
        );
    }
}

#[tokio::test]
async fn an_answer_cites_the_repo_and_documents_ranked_together() {
    let model = ScriptedModel::replying([Reply::text("Weekly [2], by Ann [1] [77].")]).await;
    let shop = Workshop::with(ToolSettings::default(), served_by(&model, None)).await;
    shop.save("Operations/Zoo.md", "Zebras are groomed weekly.").await;
    shop.knowledge
        .ingest(&Owner::operator(), "rota", "Ann grooms zebras and giraffes.", &Meter::default())
        .await
        .unwrap();
    shop.knowledge
        .ingest(&Owner::operator(), "aside", "Zebras have stripes.", &Meter::default())
        .await
        .unwrap();

    let answer = shop.call("rag_answer", json!({ "query": "grooming zebras, giraffes" })).await;
    let cited = answer["citations"].as_array().unwrap().iter();
    let cited: Vec<_> = cited.map(|it| json!([it["number"], it["origin"], it["source"]])).collect();
    assert_eq!(cited, [json!([1, "ingested", "rota"]), json!([2, "repo", "Operations/Zoo.md"])]);
    assert!(model.requests()[0].last_text().contains("groomed weekly"));

    let answer = shop.call("rag_answer", json!({ "query": "xylophone" })).await;
    assert!(answer["answer"].as_str().unwrap().starts_with("Nothing was found"));
    assert_eq!(model.requests().len(), 1);
}

#[tokio::test]
async fn hybrid_search_embeds_what_is_missing_and_falls_back_to_full_text() {
    let (model, shop, ann) =
        (ScriptedModel::replying([]).await, Workshop::new().await, "ann".into());
    // Full text drops every one of these words.
    shop.knowledge.ingest(&ann, "hamlet", "To be or not to be", &Meter::default()).await.unwrap();
    shop.knowledge.ingest(&ann, "other", "Zebras have stripes", &Meter::default()).await.unwrap();
    shop.knowledge
        .ingest(&"bob".into(), "bobs", "Not to be shown", &Meter::default())
        .await
        .unwrap();
    let query = Query::new("not to be");
    let with = |settings: ModelSettings| {
        Knowledge::new(shop.store.clone(), None, bot_engine::Models::new(&settings).unwrap().into())
    };
    assert_eq!(
        with(served_by(&model, None)).search(&ann, &query, &Meter::default()).await.unwrap().hits,
        []
    );

    let found = with(served_by(&model, Some("embedder")))
        .search(&ann, &query, &Meter::default())
        .await
        .unwrap();
    let sources: Vec<_> = found.hits.iter().map(|hit| (hit.origin, hit.source.as_str())).collect();
    assert_eq!(sources, [(Origin::Ingested, "hamlet"), (Origin::Ingested, "other")]);
    assert_eq!((found.mode, model.embedded().len()), (SearchMode::Hybrid, 3));

    let (port, _refusing) = super::serve(axum::Router::new()).await;
    let openai_base_url = Some(format!("http://127.0.0.1:{port}"));
    let broken = with(ModelSettings { openai_base_url, ..served_by(&model, Some("embedder")) });
    assert_eq!(
        broken
            .ingest(&ann, "late", "Zebras graze", &Meter::default())
            .await
            .unwrap()
            .warnings
            .len(),
        1
    );
    let found = broken.search(&ann, &Query::new("graze"), &Meter::default()).await.unwrap();
    assert_eq!((found.mode, found.hits.len(), found.warnings.len()), (SearchMode::FullText, 1, 1));
}

#[tokio::test]
async fn memories_are_recalled_and_compacted_by_their_owner_alone() {
    let mut shop = Workshop::new().await;
    shop.act_for("ann").await;
    let mut ids = Vec::new();
    for text in ["Likes tea.", "Likes green tea.", "Lives in Oslo."] {
        ids.push(shop.call("memory_store", json!({ "text": text })).await["id"].clone());
    }
    for stranger in ["bob", "operator"] {
        shop.act_for(stranger).await;
        for arguments in [json!({}), json!({ "query": "tea", "owner": "ann" })] {
            assert_eq!(shop.call("memory_recall", arguments).await["memories"], json!([]));
        }
        shop.refuses("memory_compact", json!({ "ids": ids }), "no memory of yours").await;
    }

    shop.act_for("ann").await;
    shop.refuses("memory_compact", json!({ "ids": [ids[2], "mem_x"] }), "nothing was changed")
        .await;
    shop.call("memory_compact", json!({ "ids": ids[..2], "text": "Likes tea, best green." })).await;
    let all = shop.call("memory_recall", json!({})).await;
    assert_eq!(texts(&all["memories"]), ["Likes tea, best green.", "Lives in Oslo."]);
    let found = shop.call("memory_recall", json!({ "query": "where does she live?" })).await;
    assert_eq!(texts(&found["memories"]), ["Lives in Oslo."]);
    assert_eq!(shop.call("rag_search", json!({ "query": "Oslo" })).await["hits"], json!([]));
}

#[tokio::test]
async fn compaction_is_dispatched_once_for_each_owner_with_enough_new_memories() {
    let mut shop = Workshop::new().await;
    for (owner, count) in [("ann", 5), ("bob", 6), ("cy", 4)] {
        for number in 0..count {
            shop.knowledge.remember(&owner.into(), &format!("Fact {number}")).await.unwrap();
        }
    }
    shop.call("memory_dispatch", json!({})).await;
    shop.knowledge.remember(&"bob".into(), "Another").await.unwrap();
    shop.call("memory_dispatch", json!({})).await;
    let owners: Vec<_> = shop.compactions.lock().iter().map(|it| it.owner.to_string()).collect();
    assert_eq!(owners, ["ann", "bob", "bob"]);

    shop.act_for("ann").await;
    shop.refuses("memory_dispatch", json!({}), "Only a job of `operator`").await;
}

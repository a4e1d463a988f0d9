# Every table and figure of both papers, and the report:  kpkit run params/study.yaml --jobs 2
# It writes to results/study, and resumes. On two cores it takes about twelve hours.
# ag_news_46k and probase have no public download and need a mirror (docs/data.md); paper.yaml needs none.
report: true  # README.md, with a verdict on each claim

parameters:
  seeds: [0, 1, 2]
  epochs: null  # each model's own limit, with early stopping

notebooks:
  - notebook: 03_kpcnn_data
    parameters:
      datasets: &texts [trec, twitter, ag_news_46k, queries, mr]
      vectors: &vectors spacy:en_core_web_lg

  - notebook: 04_kpcnn_accuracy
    parameters:
      datasets: *texts
      tuning_datasets: [trec, queries]
      vectors: *vectors
      models: [majority, wc_lr, bow_svm, tfidf_svm, minilm_lr, kim_cnn, char_cnn, wccnn_paper, kpcnn_paper]

  - notebook: 05_kpcnn_vectors
    parameters:
      datasets: *texts
      vectors: [word2vec-sample, *vectors, word-concept]
      matched_vectors: [word2vec-sample, *vectors]

  - notebook: 06_do_concepts_help
    parameters:
      datasets: [trec, twitter, queries, mr]
      curve_datasets: [trec, queries]
      vectors: *vectors
      other_vectors: [word2vec-sample, word-concept]
      other_knowledge: [probase, hearst]
      rows_per_class: [10, 30, 100]

  - notebook: 07_text_to_image
    parameters:
      dataset: wikiqa
      vectors: *vectors

  - notebook: 08_doc2im_results
    parameters:
      <<: &tutorial_cnn {vectors: *vectors, settings: {batch_size: 100, patience: 2}}
      datasets: [twitter_ppdb, wikiqa, trecqa, sick]
      tuning_datasets: [wikiqa, sick]
      stacked_vectors: glove-wiki-gigaword-50  # stacked, they are as wide as the image with k = 25
      stacked_datasets: [wikiqa, sick]

  - notebook: 09_doc2im_transfer
    parameters:
      <<: *tutorial_cnn
      datasets: [wikiqa, trecqa, sick]
      text_source: twitter_ppdb
      picture_source: mnist

  - notebook: 10_metric_audit
    parameters:
      datasets: [twitter_ppdb, wikiqa, wikiqa_answerable, trecqa, sick]

  - notebook: 12_then_and_now
    parameters:
      datasets: *texts
      more_datasets: [tagmynews, snippets]
      paper_settings: {vectors: *vectors}
      fine_tuned:
        - {encoder: sentence-transformers/all-MiniLM-L6-v2, datasets: [trec, queries, mr]}
        - {encoder: FacebookAI/roberta-base, datasets: [mr], seeds: [0]}

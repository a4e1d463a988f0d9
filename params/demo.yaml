# `make demo`: the quickstart on TREC.
notebooks:
  - notebook: 01_quickstart
    parameters:
      dataset: trec
      demo: true    # offline, say so and use what is bundled; every other run would stop

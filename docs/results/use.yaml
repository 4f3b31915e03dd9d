description: Whether two small language models use DailyDialog's acts and emotions when they reply
corpus: null
models:
  - {name: distilgpt2, path: distilgpt2}
  - {name: smollm2, path: HuggingFaceTB/SmolLM2-135M}
tasks:
  - {name: dailydialog-act, limit: {train: 2000, validation: 200, test: 1000}}
  - {name: dailydialog-emotion, limit: {train: 2000, validation: 200, test: 1000}}
methods: linear
representations: states:last
use: true

description: Does a model that predicts dialogs better also have the better probe?
models:
  - {name: pythia-70m, path: EleutherAI/pythia-70m, correlate: true}
  - {name: distilgpt2, path: distilbert/distilgpt2, correlate: true}
  - {name: gpt2, path: openai-community/gpt2, correlate: true}
  - {name: smollm2-135m, path: HuggingFaceTB/SmolLM2-135M, correlate: true}
  - {name: smollm2-360m, path: HuggingFaceTB/SmolLM2-360M-Instruct, correlate: true}
  - bag-of-words
  - majority
tasks:
  - {name: trec, limit: {train: 700, validation: 250}}
  - {name: snips, limit: {train: 300, validation: 200, test: 500}}
  - {name: sgd, limit: {train: 300, validation: 100, test: 200}}
corpus: {name: dailydialog, limit: {test: 60}}
format: plain
metric: accuracy
precision: fp32
methods: [linear]
representations: [layers, states, "layers:last", "states:last"]

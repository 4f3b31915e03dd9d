description: MSP with a cut decoder on SmolLM2-135M, beside the MLP under each pooling
models:
  - {name: smollm2, path: HuggingFaceTB/SmolLM2-135M, probe: {decoder_layers: 2}}
  - majority
tasks:
  - trec
  - {name: sgd, limit: {train: 2000, validation: 300, test: 600}}
corpus: null
methods:
  - {name: mlp, search: {learning_rate: [3e-4, 1e-3, 3e-3], dropout: [0.1, 0.3]}}
  - {name: msp, search: {learning_rate: [2e-4, 5e-4], dropout: 0.1}, probe: {max_epochs: 5}}
representations: [states, "states:words", "states:last"]
metric: accuracy
probe: {standardize: false}

description: Four probes of one model's states, from the least to the most expressive
corpus: null
models:
  - {name: minilm, path: sentence-transformers/all-MiniLM-L6-v2}
  - majority
tasks:
  - {name: trec, limit: {train: 2000, validation: 300}}
  - {name: sgd, limit: {train: 2000, validation: 300, test: 1000}}
methods:
  - linear
  - {name: mlp, search: {learning_rate: [3e-4, 1e-3, 3e-3], dropout: [0.1, 0.5]}}
  - {name: attention, search: {learning_rate: [3e-4, 1e-3, 3e-3]}}
  - name: msp
    search: {learning_rate: [3e-4, 1e-3], dropout: 0.1}
    probe: {decoder_layers: 2, max_epochs: 8, patience: 2}
representations: states
seeds: 3

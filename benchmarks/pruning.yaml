description: Full grids on which `python -m benchmarks --prune` measures what a pruned search loses
corpus: {name: dailydialog, limit: {validation: 40, test: 40}}
models:
  - name: minilm
    path: sentence-transformers/all-MiniLM-L6-v2
    probe: {decoder_layers: 1}
  - name: small
    scratch: {architecture: transformer, layers: 1, width: 64, heads: 2, feed_forward: 128}
    vocabulary: 8000
    batch_size: 64
    finetune: {limit: {train: 1500}, epochs: 1, search: {learning_rate: 3e-3, dropout: 0}}
tasks:
  - {name: trec, limit: {train: 2000}}
  - snips
  - scenariosa
  - {name: dailydialog-act, limit: {train: 22000, validation: 1500, test: 3000}}
methods:
  - mlp
  - {name: msp, probe: {max_epochs: 6}}
representations: states
perturbations: [none, no-history]  # single turns keep MSP on the large task within two cores
exclude:
  - {perturbation: no-history, method: mlp}
  - {perturbation: no-history, task: trec}
  - {perturbation: none, method: msp, task: dailydialog-act}
  - {method: msp, task: [snips, scenariosa]}
  - {method: msp, task: dailydialog-act, model: minilm}
metric: accuracy
probe: {standardize: false}
search: {learning_rate: [5e-5, 1e-4, 2e-4, 3e-4, 5e-4], dropout: [0.1, 0.2, 0.3, 0.4, 0.5]}

extends: controls
models: [{name: t5-small, path: google-t5/t5-small}]
tasks: [{name: trec, limit: 500}]
methods:
  - {name: mlp, search: {learning_rate: 1e-3, dropout: 0.1}}
  - {name: msp, search: {learning_rate: 2e-4, dropout: 0.1}, probe: {max_epochs: 3}}
metric: accuracy
probe: {standardize: false}
seeds: 2
precision: fp32

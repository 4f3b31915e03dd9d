extends: dynamics
corpus: {name: dailydialog, limit: 40}
models:
  - name: gpt
    path: distilbert/distilgpt2
    finetune: {epochs: 1, search: {learning_rate: 1e-4}, snapshots: [0, 0.2, 0.5, 1]}
tasks: [{name: trec, limit: 1000}]
methods: [mlp]
search: {learning_rate: 1e-3, dropout: 0.1}
metric: accuracy
probe: {standardize: false}
precision: fp32

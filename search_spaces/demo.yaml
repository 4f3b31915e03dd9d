description: The whole pipeline on synthetic dialogs, with no download
corpus: synthetic
models:
  - name: narrow
    scratch: {architecture: transformer, layers: 1, width: 16, heads: 2, feed_forward: 32}
    finetune: {}
  - name: wide
    scratch: {architecture: transformer, layers: 1, width: 32, heads: 2, feed_forward: 64}
    finetune: {}
finetune:
  order: [ordered, shuffled]
  epochs: 8
  batch_size: 48
  search: {learning_rate: [2e-3, 4e-3], dropout: 0}
tasks: [synthetic-intent, synthetic-topic]
methods:
  - {name: mlp, probe: {max_epochs: 60}}
  - prompt
  - msp
search: {learning_rate: [3e-3, 1e-2], dropout: 0.1}
metric: accuracy
probe: {max_epochs: 8, standardize: false}
exclude:
  - {method: [prompt, msp], dialog_training: shuffled}
  - {method: [prompt, msp], model: narrow, representation: embeddings}

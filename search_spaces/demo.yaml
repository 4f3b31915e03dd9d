description: The whole pipeline on synthetic dialogs, with no download
corpus: synthetic
models:
  - name: narrow
    scratch: {architecture: transformer, layers: 1, width: 24, heads: 2, feed_forward: 48, positions: 64}
    finetune: {}
  - name: wide
    scratch: {architecture: transformer, layers: 1, width: 48, heads: 2, feed_forward: 96, positions: 64}
    finetune: {}
finetune:
  order: [ordered, shuffled]
  epochs: 5
  batch_size: 64
  search: {learning_rate: [5e-3, 1e-2], dropout: 0}
tasks: [synthetic-intent, synthetic-topic]
methods:
  - {name: mlp, probe: {max_epochs: 40, patience: 10}}
  - prompt
  - msp
search: {learning_rate: [3e-3, 1e-2], dropout: 0.1}
probe: {max_epochs: 6}
exclude:
  - {method: [prompt, msp], dialog_training: shuffled}

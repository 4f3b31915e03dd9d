corpus: {name: synthetic, limit: 12}
models:
  - name: tiny
    scratch: {architecture: transformer, layers: 1, width: 8, heads: 1, feed_forward: 8, positions: 128}
    finetune: {epochs: 1, search: {learning_rate: 1e-2}}
  - majority
tasks: [{name: synthetic-intent, limit: 20}]
methods: [mlp, msp]
representations: [states]
search: {learning_rate: [1e-3, 1e-2], dropout: 0.1}
probe: {max_epochs: 2}
seeds: 2
precision: fp32

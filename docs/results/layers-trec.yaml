extends: layers
models: [{name: t5-small, path: google-t5/t5-small}]
tasks: [{name: trec, limit: 1000}]
methods: [mlp]
search: {learning_rate: 1e-3, dropout: 0.1}
metric: accuracy
probe: {standardize: false}
precision: fp32

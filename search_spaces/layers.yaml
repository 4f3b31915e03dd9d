description: Accuracy by layer, from one pass of the encoder (cells are per layer)
models: [bart, majority]
tasks: [trec, snips, topic]
corpus: null
methods: [mlp]
representations: [layers]
search: {learning_rate: [3e-4, 1e-3, 3e-3], dropout: [0.1, 0.4]}

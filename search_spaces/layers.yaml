description: The score by layer, from one pass of the encoder (cells are per layer)
models: [bart, majority]
tasks: [trec, snips, topic]
corpus: null
methods: [linear]
representations: [layers]

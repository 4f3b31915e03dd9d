description: Random weights, permuted labels and description length
models: [bart, majority]
tasks: [trec, snips, topic]
corpus: null
methods:
  - {name: mlp, search: {learning_rate: [3e-4, 1e-3, 3e-3], dropout: [0.1, 0.4]}}
  - {name: msp, search: {learning_rate: [5e-5, 2e-4], dropout: 0.1}}
representations: [states]
perturbations: [none, random-weights, permuted-labels]
mdl: true

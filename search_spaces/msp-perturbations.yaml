description: Li et al. 2023, Table 3
extends: msp
methods: [mlp, msp]
# Word order cannot reach a probe of `embeddings`, yet the paper reports that it does. `layer-0` is
# the same embeddings with their positions.
representations: [embeddings, layer-0, states]
perturbations: [none, random-embeddings, shuffled-words]
exclude:
  - {perturbation: random-embeddings, representation: states}

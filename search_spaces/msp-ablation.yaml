description: Li et al. 2023, Tables 4, 5 and 7
extends: msp
methods: [linear-adam, mlp, mlp-deep, msp-no-sources, msp-no-fusion, msp]
perturbations: [none, random-embeddings]
exclude:
  - {model: [blenderbot-small, dialogpt-small], method: [linear-adam, mlp, mlp-deep]}
  - {perturbation: random-embeddings, method: [mlp-deep, msp-no-sources, msp-no-fusion, msp]}
  - {representation: states, method: [linear-adam, mlp]}

description: Is one model better than another, and in which layer? Put your own in with --model
models:
  - {name: base, path: HuggingFaceTB/SmolLM2-135M}
  - {name: instruct, path: HuggingFaceTB/SmolLM2-135M-Instruct}
  - bag-of-words
  - majority
tasks:
  - {name: dailydialog-act, limit: {train: 4000, validation: 3000}}
  - {name: dailydialog-emotion, limit: {train: 4000, validation: 3000}}
corpus: {name: dailydialog, limit: {test: 100}}
format: plain
methods: [linear]
representations: [layers, states, "layers:last", "states:last"]
perturbations: [none, no-history]
exclude:
  - {perturbation: no-history, representation: [layers, "layers:last"]}
seeds: 3  # they draw the folds of a task without a test split

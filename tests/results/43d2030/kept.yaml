corpus: {name: calls, file: calls.jsonl}
models:
  - name: tiny
    scratch: {architecture: transformer, layers: 1, width: 8, heads: 1, feed_forward: 8, positions: 64}
    finetune: {epochs: 2, search: {learning_rate: 1e-2}}
  - majority
  - bag-of-words
tasks:
  - {name: wishes, file: wishes.jsonl, columns: {label: wish}, metric: macro_f1}
  - {name: synthetic-intent, limit: 20}
methods:
  - {name: linear, probe: {standardize: true}}
  - {name: gated, code: ./probes.py:Gated, search: {learning_rate: 3e-2}}
  - {name: msp, probe: {keep_weights: true, max_epochs: 2}, search: {learning_rate: 3e-2}}
representations: [states]
perturbations: [none, permuted-labels]
exclude:
  - {method: [gated, msp], perturbation: permuted-labels}
  - {task: wishes, perturbation: permuted-labels}
  - {task: synthetic-intent, method: gated}
search: {learning_rate: [1e-2, 1e-1], dropout: 0.1}
probe: {max_epochs: 5}
seeds: 2
mdl: true
precision: fp32
